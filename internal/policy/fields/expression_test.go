package fields

import (
	"slices"
	"strings"
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/sample"
)

func TestExpressions(t *testing.T) {
	node := sample.Node("n", "a", sample.Region+"=r", "empty=")
	node.Spec.ProviderID, node.Annotations = "aws:///a/i-0abc", sample.Map("secret=hunter2", "long="+strings.Repeat("x", 2000))
	for source, want := range map[string]result{
		"'region=' + node.metadata.labels['topology.kubernetes.io/region'] + ',node=' + node.metadata.name":       {value: "region=r,node=n"},
		"node.spec.providerID.find('i-[0-9a-f]+').upperAscii()":                                                   {value: "I-0ABC"},
		"regex.extract(node.spec.providerID, '^([a-z]+):')":                                                       {value: "aws"},
		"node.metadata.labels[?'absent'].orValue('none')":                                                         {value: "none"},
		"node.metadata.labels.empty":                                                                              {whyNone: "its expression gave no text"},
		"'x' + node.metadata.labels.empty":                                                                        {value: "x"},
		"node.metadata.labels['absent']":                                                                          {whyNone: `its expression needs the key "absent"`},
		"node.metadata.labels[node.metadata.annotations.secret]":                                                  {whyNone: "its expression failed"},
		"string(timestamp(node.metadata.annotations.secret))":                                                     {whyNone: "its expression failed"},
		"node.metadata.annotations.long.split('').map(a, node.metadata.annotations.long.split('').join()).join()": {whyNone: "its expression passed the CEL cost limit of 100000"},
	} {
		e, err := compile(source)
		if err != nil {
			t.Errorf("%s: %v", source, err)
		} else if got := e.result(node); got.value != want.value || got.whyNone != want.whyNone {
			t.Errorf("%s: got %.50q, %q", source, got.value, got.whyNone)
		}
	}
}

func TestExpressionsThatAreRefusedAtStart(t *testing.T) {
	const ten = "[0,1,2,3,4,5,6,7,8,9]"
	for source, want := range map[string]string{
		"node.metadata.labels[":        "does not compile",
		"node.status.phase":            "undefined field 'status'",
		"size(node.metadata.name)":     "must give a string",
		"node.metadata.name.find('(')": "does not compile",
		"string(size(" + strings.Repeat(ten+".map(x, ", 6) + "1" + strings.Repeat(")", 8): "cost limit",
	} {
		if _, err := compile(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
}

func TestAnExpressionRunsOncePerChangeOfANode(t *testing.T) {
	catalog := catalogOf(t, Args{Fields: []Field{{Key: "k", Expression: "node.metadata.labels['topology.kubernetes.io/zone']"}}})
	e := catalog.Lookup("k").expression
	node := sample.Node("n", "a")
	e.result(node)
	e.results.Store("n", result{node: node, value: "remembered"})
	heartbeat := node.DeepCopy()
	heartbeat.Status.Conditions = nil
	got := []string{e.result(node).value, e.result(heartbeat).value, e.result(sample.Node("n", "b")).value}
	if !slices.Equal(got, []string{"remembered", "remembered", "b"}) {
		t.Errorf("got %q", got)
	}
	catalog.ForgetNode("n")
	if _, found := e.results.Load("n"); found {
		t.Error("a deleted node is remembered")
	}
}
