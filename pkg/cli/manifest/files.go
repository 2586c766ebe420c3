package manifest

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileSize = 128 << 20

// ReadPath reads a file, the manifests in a directory, or stdin for "-".
func (r *Reader) ReadPath(path string, recursive bool, stdin io.Reader) {
	var err error
	if path == "-" {
		err = r.readAll("<stdin>", stdin, 0)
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
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return r.readAll(path, file, info.Size())
}

// readAll takes YAML documents or JSON values, in UTF-8 or UTF-16. It holds the text once if
// it is given its size, which is zero for a pipe.
func (r *Reader) readAll(name string, in io.Reader, size int64) error {
	tooLarge := fmt.Errorf("%s is larger than the limit of %d MiB; split it, or leave out the kinds that ovnlb does not read", name, maxFileSize>>20)
	if size > maxFileSize {
		return tooLarge
	}
	text := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, err := text.ReadFrom(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFileSize+1))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if text.Len() > maxFileSize {
		return tooLarge
	}
	r.readText(name, text.Bytes())
	return nil
}
