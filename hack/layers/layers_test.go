// Package layers checks that the product's imports run one way, and that kube-scheduler's internals stay in one package.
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
	"internal/version", "internal/text", "internal/metrics", "internal/policy", "internal/upstream", "internal/config", "internal/kube", "internal/cluster",
	"internal/state", "internal/search", "internal/simulate", "internal/gangs", "internal/placement", "pkg/plugins", "internal/assembly",
	"internal/controller", "internal/cli", "internal/app", "cmd",
}

const scheduler = "k8s.io/kubernetes/pkg/scheduler"

// mayImportScheduler reports whether a file may import a package of kube-scheduler's. Outside internal/upstream that holds only
// for the words of the config file, and for what any out-of-tree scheduler needs in order to be built.
func mayImportScheduler(file, pkg string) bool {
	builds := slices.Contains([]string{"internal/assembly/assembly.go", "internal/app/build.go", "pkg/plugins/zoneplacement/factory.go"}, file)
	return path.Dir(file) == "internal/upstream" || strings.HasPrefix(pkg, "/apis/config") || pkg == "/framework/plugins/names" ||
		builds && slices.Contains([]string{"", "/framework/runtime", "/profile"}, pkg)
}

func layerOf(dir string) int {
	return slices.IndexFunc(layers, func(layer string) bool { return strings.HasPrefix(dir+"/", layer+"/") })
}

func TestImports(t *testing.T) {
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
			if pkg, theirs := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), scheduler); theirs && !mayImportScheduler(file, pkg) {
				t.Errorf("%s imports %s, which is for internal/upstream", file, spec.Path.Value)
			}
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
