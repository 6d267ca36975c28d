package reader

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// bundle writes a support bundle of the namespace shop, with more files or other ones.
func bundle(t *testing.T, more map[string]string) string {
	dir, files := t.TempDir(), map[string]string{
		"nodes.json":               `{"kind": "NodeList", "apiVersion": "v1", "items": [{"metadata": {"name": "a1"}}]}`,
		"namespaces.json":          `{"kind": "NamespaceList", "apiVersion": "v1", "items": [{"metadata": {"name": "shop"}}]}`,
		"auth-cani-list/shop.json": `[{"Verbs": ["*"]}]`,
		"pods/shop.json": `{"kind": "PodList", "apiVersion": "v1", "items": [{"metadata": {"name": "db", "namespace": "shop",
  "ownerReferences": [{"apiVersion": "example.com/v1", "kind": "Store", "name": "db", "controller": true}]}}]}`,
	}
	maps.Copy(files, more)
	for name, text := range files {
		path := filepath.Join(dir, "cluster-resources", name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestABundleHasWebhooksAndOwners(t *testing.T) {
	hooks := func(kind string) string {
		return `{"kind": "` + kind + `WebhookConfigurationList", "apiVersion": "admissionregistration.k8s.io/v1", "items": [{"metadata": {"name": "guard"}}]}`
	}
	c := mustRead(t, "", bundle(t, map[string]string{
		"validating-webhook-configurations.json": hooks("Validating"), "mutating-webhook-configurations.json": hooks("Mutating"),
		"custom-resources/stores.example.com/shop.json": `[{"apiVersion": "example.com/v1", "kind": "Store", "metadata": {"name": "db", "namespace": "shop"}}]`,
		"custom-resources/custom-resources-errors.json": `{"others.example.com": "forbidden"}`,
	}))
	if unread, err := c.ReadOwners(t.Context()); err != nil || unread != nil || c.Custom("shop", "Store", "db") == nil {
		t.Errorf("the pod's owner was not read: %v, %v", unread, err)
	}
	if err := c.ReadWebhooks(t.Context()); err != nil || len(ValidatingWebhooks.In(c)) != 1 || len(MutatingWebhooks.In(c)) != 1 {
		t.Errorf("a webhook was not read: %v", err)
	}
}

func TestABundleMustBeWholeAndUnpacked(t *testing.T) {
	for name, c := range map[string]struct{ path, want string }{
		"one namespace":   {bundle(t, map[string]string{"namespaces.json": `{"kind": "Namespace", "apiVersion": "v1", "metadata": {"name": "shop"}}`}), "lacks some namespaces"},
		"some namespaces": {bundle(t, map[string]string{"namespaces.json": `[{"metadata": {"name": "shop"}}]`}), "lacks some namespaces"},
		"too few rights":  {bundle(t, map[string]string{"auth-cani-list/other.json": "[]"}), "lacks some namespaces"},
		"an archive":      {"bundle.tar.gz", "unpack it"},
	} {
		if _, err := snapshotOf(t, strings.NewReader(""), c.path); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
