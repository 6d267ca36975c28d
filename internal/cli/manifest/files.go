// Package manifest finds the objects in users' files, and the pods that they would create.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zone-scheduler/zone-scheduler/internal/text/textfile"
)

// MaxFileBytes is the largest input.
const MaxFileBytes = 16 << 20

// File is one input, as clean UTF-8.
type File struct {
	Name string
	Text []byte
}

// ReadFiles reads files, the YAML and JSON files directly in directories, and stdin for "-".
func ReadFiles(names []string, stdin io.Reader) (files []File, err error) {
	err = EachFile(names, stdin, func(name string, content io.Reader) error {
		text, err := textfile.Read(content, MaxFileBytes)
		files = append(files, File{name, text})
		return err
	})
	return files, err
}

// EachFile opens those same inputs in turn, and puts the name of one before its error.
func EachFile(names []string, stdin io.Reader, read func(name string, content io.Reader) error) (err error) {
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			continue
		}
		paths := expand(name)
		if len(paths) == 0 {
			return fmt.Errorf("%s: the directory has no .yaml, .yml or .json file", name)
		}
		for _, path := range paths {
			if path == "-" {
				path = "standard input"
				err = read(path, stdin)
			} else {
				err = readPath(path, read)
			}
			if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
				err = pathErr.Err
			}
			if err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	return nil
}

func expand(name string) (paths []string) {
	entries, err := os.ReadDir(name)
	if name == "-" || err != nil {
		return []string{name} // It is a file, or opening it will say what is wrong.
	}
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name()))) {
			paths = append(paths, filepath.Join(name, entry.Name()))
		}
	}
	return paths
}

func readPath(path string, read func(name string, content io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return read(path, file)
}
