// Package layers checks that the product's imports run one way.
package layers

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/zone-scheduler/zone-scheduler/"

// layers has the lowest first. A package may import from its own layer and from those before it.
var layers = []string{
	"internal/version", "internal/text", "internal/metrics", "internal/policy", "internal/config", "internal/kube", "internal/cluster", "internal/upstream",
	"internal/state", "internal/search", "internal/simulate", "internal/gangs", "internal/placement", "pkg/plugins", "internal/assembly",
	"internal/controller", "internal/cli", "internal/app", "cmd",
}

func layerOf(dir string) int {
	return slices.IndexFunc(layers, func(layer string) bool { return strings.HasPrefix(dir+"/", layer+"/") })
}

func TestNoImportRunsUpward(t *testing.T) {
	root, checked := os.DirFS("../.."), 0
	check := func(file string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(file) != ".go" || strings.HasSuffix(file, "_test.go") || strings.HasPrefix(file, "internal/testing/") {
			return err
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), "../../"+file, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		own := layerOf(path.Dir(file))
		if own < 0 {
			t.Errorf("%s is in no layer", file)
		}
		for _, spec := range parsed.Imports {
			if dir, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours {
				if checked++; layerOf(dir) < 0 || layerOf(dir) > own {
					t.Errorf("%s may not import %s", file, dir)
				}
			}
		}
		return nil
	}
	for _, top := range []string{"cmd", "internal", "pkg"} {
		if err := fs.WalkDir(root, top, check); err != nil {
			t.Fatal(err)
		}
	}
	if checked == 0 {
		t.Error("found no import of " + module)
	}
}
