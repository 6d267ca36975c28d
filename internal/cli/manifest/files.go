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

	"k8s.io/apimachinery/pkg/util/sets"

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
func ReadFiles(names []string, stdin io.Reader) ([]File, error) {
	var files []File
	seen := sets.New[string]()
	for _, name := range names {
		if seen.Has(name) {
			continue
		}
		seen.Insert(name)
		paths, err := expand(name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		for _, path := range paths {
			file, err := read(path, stdin)
			if err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	return files, nil
}

func expand(name string) ([]string, error) {
	if info, err := os.Stat(name); name == "-" || err != nil || !info.IsDir() {
		return []string{name}, nil
	}
	entries, err := os.ReadDir(name)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name()))) {
			paths = append(paths, filepath.Join(name, entry.Name()))
		}
	}
	if len(paths) == 0 {
		return nil, errors.New("the directory has no .yaml, .yml or .json file")
	}
	return paths, nil
}

func read(path string, stdin io.Reader) (file File, err error) {
	if path == "-" {
		file.Name = "standard input"
		file.Text, err = textfile.Read(stdin, MaxFileBytes)
	} else {
		file.Name = path
		file.Text, err = textfile.ReadFile(path, MaxFileBytes)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return file, fmt.Errorf("%s: %w", file.Name, err)
	}
	return file, nil
}
