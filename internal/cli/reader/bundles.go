package reader

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// bundleResources are the names under which a Troubleshoot support bundle keeps what scheduling reads: as one file, or as a directory with one for each namespace.
var bundleResources = []string{
	"nodes", "namespaces", "pods", "services", "deployments", "replicasets", "statefulsets", "jobs", "leases", "configmaps",
	"pod-disruption-budgets", "priorityclasses", "pvcs", "pvs", "storage-classes", "volumeattachments",
	"validating-webhook-configurations", "mutating-webhook-configurations",
}

// withBundles replaces each directory that is a support bundle, or the output of kubectl cluster-info dump, by its files.
// Both hold much else, such as logs, so a directory is not simply searched.
func withBundles(names []string) (expanded []string, _ error) {
	for _, name := range names {
		find := func(patterns ...string) (paths []string) {
			for _, pattern := range patterns {
				matches, _ := fs.Glob(os.DirFS(name), pattern) // The patterns are valid.
				for _, match := range matches {
					paths = append(paths, filepath.Join(name, match))
				}
			}
			return paths
		}
		within := "cluster-resources/"
		if find(within+"nodes*.json") == nil {
			within = ""
		}
		switch {
		case strings.HasSuffix(name, ".tar.gz"), strings.HasSuffix(name, ".tgz"):
			return nil, fmt.Errorf("%s: unpack it with tar -xzf, and pass the directory that it holds", name)
		case find(within+"pods-errors.json") != nil:
			return nil, fmt.Errorf("%s: the bundle lacks some pods, whose room would seem free: see its pods-errors.json", name)
		case within != "", find("nodes.json") != nil && find("pods/*.json") != nil && find("resources.json", "auth-cani-list", "namespaces.json") != nil:
			// The collector writes a list only if it was asked for all namespaces. It then skips those where it lacks rights, with no error.
			namespaces, err := os.ReadFile(filepath.Join(name, within, "namespaces.json"))
			if err == nil && !bytes.Contains(namespaces, []byte(`"items"`)) || len(find(within+"pods/*.json")) < len(find(within+"auth-cani-list/*.json")) {
				return nil, fmt.Errorf("%s: the bundle lacks some namespaces, whose room would seem free: collect it for all, with the right to read them", name)
			}
			for _, resource := range bundleResources {
				expanded = append(expanded, find(within+resource+".json", within+resource+"/*.json")...)
			}
			expanded = append(expanded, find(within+"custom-resources/*/*.json")...)
		case find("nodes.json", "nodes.yaml") != nil && find("*/replication-controllers.*") != nil:
			expanded = append(append(expanded, name), find("*/*.json", "*/*.yaml")...)
		default:
			expanded = append(expanded, name)
		}
	}
	return expanded, nil
}
