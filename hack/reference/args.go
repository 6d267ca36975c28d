package main

import (
	"fmt"
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"go/types"
	"reflect"
	"slices"
	"strings"
)

type arg struct{ Name, Type, Meaning string }

var yamlTypes = strings.NewReplacer("map[string]string", "map", "[]string", "list", "[]Field", "list", "[]Form", "list", "*int32", "int", "*", "", "Backfill", "map")

// argsOf describes a struct's members by their JSON names and comments.
func argsOf(path, typeName string) ([]arg, error) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, nil, parser.ParseComments)
	if err != nil {
		return nil, err
	}
	pkg, err := doc.NewFromFiles(positions, []*ast.File{file}, "")
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(pkg.Types, func(t *doc.Type) bool { return t.Name == typeName })
	if at < 0 {
		return nil, fmt.Errorf("%s has no type %s", path, typeName)
	}
	var args []arg
	for _, member := range pkg.Types[at].Decl.Specs[0].(*ast.TypeSpec).Type.(*ast.StructType).Fields.List {
		name, _, _ := strings.Cut(reflect.StructTag(strings.Trim(member.Tag.Value, "`")).Get("json"), ",")
		words := strings.Fields(member.Doc.Text())
		if len(words) < 2 {
			return nil, fmt.Errorf("%s: %s.%s has no comment", path, typeName, member.Names[0])
		}
		// A Go comment starts with the member's name, which the table has already.
		if words = words[1:]; words[0] == "is" || words[0] == "are" {
			words = words[1:]
		}
		meaning := strings.Join(words, " ")
		args = append(args, arg{name, yamlTypes.Replace(types.ExprString(member.Type)), strings.ToUpper(meaning[:1]) + meaning[1:]})
	}
	return args, nil
}
