// Command reference writes docs/reference.md from the code. Its test fails when the page is stale.
package main

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/template"

	"github.com/zone-scheduler/zone-scheduler/internal/config"
	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/fields"
	"github.com/zone-scheduler/zone-scheduler/internal/policy/settings"
	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
)

const page = "docs/reference.md"

func main() {
	root, err := localcluster.Root()
	var text string
	if err == nil {
		text, err = render(root)
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(root, page), []byte(text), 0o600)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "reference:", err)
		os.Exit(1)
	}
}

//go:embed reference.md.tmpl
var pageTemplate string

func render(root string) (string, error) {
	parsed, err := template.New(page).Funcs(template.FuncMap{
		"settings":          settings.Definitions,
		"metrics":           metrics.Definitions,
		"defaultNodeLabels": fields.DefaultAllowNodeLabels,
		"join":              strings.Join,
		"args":              func(file, typeName string) ([]arg, error) { return argsOf(filepath.Join(root, file), typeName) },
	}).Parse(pageTemplate)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	err = parsed.Execute(&out, map[string]int{
		"SettingBytes": settings.MaxValueBytes, "AskedKeys": fields.MaxAskedKeys, "Fields": fields.MaxFields,
		"CELCost": fields.CostLimit, "ConfigMiB": config.MaxFileBytes >> 20, "QPS": config.DefaultQPS,
	})
	return out.String(), err
}
