package manifest

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const maxFileSize = 128 << 20

// ReadPath reads a file, the manifests in a directory, or stdin for "-".
func (r *Reader) ReadPath(path string, recursive bool, stdin io.Reader) {
	var err error
	if path == "-" {
		err = r.readAll("<stdin>", stdin)
	} else if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
		err = r.readDirectory(path, recursive)
	} else {
		err = r.readFile(path)
	}
	if err != nil {
		r.Errors = append(r.Errors, err)
	}
}

func (r *Reader) readDirectory(dir string, recursive bool) error {
	found := false
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		hidden := strings.HasPrefix(entry.Name(), ".")
		if entry.IsDir() && (hidden || !recursive) {
			return fs.SkipDir
		}
		if entry.IsDir() || hidden || !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
			return nil
		}
		found = true
		return r.readFile(filepath.Join(dir, path))
	})
	if err == nil && !found {
		return fmt.Errorf("%s has no .yaml, .yml or .json file; -R looks in its subdirectories", dir)
	}
	return err
}

func (r *Reader) readFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // It is only read.
	return r.readAll(path, file)
}

func (r *Reader) readAll(name string, in io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(in, maxFileSize+1))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if len(data) > maxFileSize {
		return fmt.Errorf("%s is larger than the limit of %d MiB; split it, or leave out the kinds that ovnlb does not read", name, maxFileSize>>20)
	}
	r.Read(name, data)
	return nil
}
