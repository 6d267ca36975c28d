// Package manual_test checks that the manual hangs together.
package manual_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	repository = os.DirFS("../..")

	codeBlock   = regexp.MustCompile("(?s)```.*?```")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
)

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	files, err := fs.Glob(repository, pattern)
	if err != nil || len(files) == 0 {
		t.Fatalf("no file matches %s: %v", pattern, err)
	}
	return files
}

// find returns the first group of each match in a page, outside its code blocks.
func find(t *testing.T, pattern *regexp.Regexp, page string) (found []string) {
	t.Helper()
	text, err := fs.ReadFile(repository, page)
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range pattern.FindAllSubmatch(codeBlock.ReplaceAll(text, nil), -1) {
		found = append(found, string(match[1]))
	}
	return found
}

// anchorOf follows GitHub's rule.
func anchorOf(title string) string {
	return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title), ""), " ", "-")
}

// target is where a link leads, from the repository's root.
type target struct{ file, anchor string }

func linksIn(t *testing.T, page string) (targets []target) {
	t.Helper()
	for _, address := range find(t, link, page) {
		if file, anchor, _ := strings.Cut(address, "#"); file == "" {
			targets = append(targets, target{page, anchor})
		} else if !strings.Contains(file, "://") {
			targets = append(targets, target{path.Join(path.Dir(page), file), anchor})
		}
	}
	return targets
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range slices.Concat(glob(t, "*.md"), glob(t, "docs/*.md")) {
		for _, to := range linksIn(t, page) {
			if _, err := fs.Stat(repository, to.file); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if to.anchor != "" && !slices.ContainsFunc(find(t, heading, to.file), func(title string) bool { return anchorOf(title) == to.anchor }) {
				t.Errorf("%s: %s has no heading for #%s", page, to.file, to.anchor)
			}
		}
	}
}

func TestEveryPageAndExampleCanBeFound(t *testing.T) {
	for pattern, indexes := range map[string]string{"docs/*.md": "README.md", "manifests/examples/*.yaml": "docs/recipes.md"} {
		var linked []target
		for _, index := range glob(t, indexes) {
			linked = append(linked, linksIn(t, index)...)
		}
		for _, file := range glob(t, pattern) {
			if !slices.Contains(linked, target{file: file}) {
				t.Errorf("no link in %s leads to %s", indexes, file)
			}
		}
	}
}
