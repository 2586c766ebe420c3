package lab

import "path/filepath"

// ToolsDir is where `hack/setup.sh tools` puts helm. It is empty if there is no cache directory.
func ToolsDir() string {
	cache, err := cacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(cache, "tools", "bin")
}
