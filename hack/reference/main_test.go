package main

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
)

func TestThePageIsCurrent(t *testing.T) {
	root, err := localcluster.Root()
	if err != nil {
		t.Fatal(err)
	}
	want, err := render(root)
	got, readErr := os.ReadFile(filepath.Join(root, page))
	if diff := cmp.Diff(want, string(got)); err != nil || readErr != nil || diff != "" {
		t.Errorf("run `make reference`: %v\n%s", errors.Join(err, readErr), diff)
	}
}
