package fields

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/ext"
	"github.com/google/cel-go/interpreter"
	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/apiserver/pkg/cel/library"

	"github.com/zone-scheduler/zone-scheduler/internal/text/message"
)

// CostLimit bounds one evaluation, in CEL's cost units. It is a tenth of the API
// server's limit, because one pod can cause an evaluation on every node.
const CostLimit = 100_000

// celEnvironment is fixed at one version of Kubernetes' CEL libraries, so that a config means the same with any API server.
var celEnvironment = sync.OnceValue(func() *cel.Env {
	const anySize = int64(apivalidation.TotalAnnotationSizeLimitB)
	object := func(name string, members map[string]*apiservercel.DeclType) *apiservercel.DeclType {
		declared := map[string]*apiservercel.DeclField{}
		for member, declType := range members {
			declared[member] = apiservercel.NewDeclField(member, declType, true, nil, nil)
		}
		return apiservercel.NewObjectType(name, declared)
	}
	text := apiservercel.StringType
	textMap := apiservercel.NewMapType(text, text, anySize)
	node := object("zonescheduler.Node", map[string]*apiservercel.DeclType{
		"metadata": object("zonescheduler.NodeMetadata", map[string]*apiservercel.DeclType{"name": text, "labels": textMap, "annotations": textMap}),
		"spec":     object("zonescheduler.NodeSpec", map[string]*apiservercel.DeclType{"providerID": text}),
	})
	envs, err := environment.MustBaseEnvSet(version.MajorMinor(1, 36)).Extend(environment.VersionedOptions{
		IntroducedVersion: version.MajorMinor(1, 0),
		EnvOptions:        []cel.EnvOption{cel.Variable("node", node.CelType()), ext.Regex()},
		DeclTypes:         []*apiservercel.DeclType{node},
	})
	utilruntime.Must(err) // No config is involved.
	return envs.NewExpressionsEnv()
})

// expression is a compiled program with its latest result for each node.
type expression struct {
	program cel.Program
	source  string
	// results maps a node's name to a result.
	results sync.Map
}

type result struct {
	node           *v1.Node
	value, whyNone string
}

func compile(source string) (*expression, error) {
	env := celEnvironment()
	ast, issues := env.Compile(source)
	if issues.Err() != nil {
		return nil, fmt.Errorf("does not compile: %w", issues.Err())
	}
	if out := ast.OutputType(); !out.IsExactType(cel.StringType) && !out.IsExactType(cel.DynType) && !out.IsExactType(cel.OptionalType(cel.StringType)) {
		return nil, fmt.Errorf("must give a string, not %s", out)
	}
	// Only the minimum cost is checked: the maximum assumes huge nodes and would refuse useful programs. CostLimit still applies at run time.
	cost, err := env.EstimateCost(ast, &library.CostEstimator{})
	if err != nil {
		return nil, fmt.Errorf("estimating its cost: %w", err)
	}
	if cost.Min > CostLimit {
		return nil, fmt.Errorf("costs at least %d on any node, over the CEL cost limit of %d", cost.Min, CostLimit)
	}
	program, err := env.Program(ast, cel.CostLimit(CostLimit))
	if err != nil {
		return nil, fmt.Errorf("does not compile: %w", err)
	}
	return &expression{program: program, source: source}, nil
}

// result returns the expression's value on node. It is evaluated again only if the node has changed by SameNodeData.
func (e *expression) result(node *v1.Node) result {
	stored, _ := e.results.Load(node.Name)
	latest, _ := stored.(result)
	if latest.node == node {
		return latest
	}
	if latest.node == nil || !SameNodeData(latest.node, node) {
		latest.value, latest.whyNone = e.evaluate(node)
	}
	latest.node = node
	e.results.Store(node.Name, latest)
	return latest
}

func (e *expression) evaluate(node *v1.Node) (value, whyNone string) {
	out, _, err := e.program.Eval(map[string]any{"node": map[string]any{
		"metadata": map[string]any{"name": node.Name, "labels": node.Labels, "annotations": node.Annotations},
		"spec":     map[string]string{"providerID": node.Spec.ProviderID},
	}})
	if err != nil {
		return "", e.describeFailure(err)
	}
	if optional, ok := out.(*types.Optional); ok && optional.HasValue() {
		out = optional.GetValue()
	}
	if text, ok := out.(types.String); ok && text != "" && utf8.ValidString(string(text)) {
		return string(text), ""
	}
	return "", "its expression gave no text"
}

// describeFailure hides most of CEL's errors from the pod's author, because they can quote node data that was never offered.
func (e *expression) describeFailure(err error) string {
	if cancelled, ok := errors.AsType[interpreter.EvalCancelledError](err); ok && cancelled.Cause == interpreter.CostLimitExceeded {
		return fmt.Sprintf("its expression passed the CEL cost limit of %d", CostLimit)
	}
	if key, missing := strings.CutPrefix(err.Error(), "no such key: "); missing && strings.Contains(e.source, key) {
		return "its expression needs the key " + message.Quote(key)
	}
	return "its expression failed"
}
