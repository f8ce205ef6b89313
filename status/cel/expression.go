package cel

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/ext"
	"github.com/google/cel-go/interpreter"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/lru"

	"github.com/thole-dev/thole/internal/wire/decrypted"
)

// maxCost bounds one evaluation. It is what the API server allows a validation rule, about a tenth of a second.
const maxCost = 1_000_000

// environment has the functions that Flux offers, and the variables that an annotation may name.
var environment = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		cel.DefaultUTCTimeZone(true), cel.CrossTypeNumericComparisons(true), cel.OptionalTypes(),
		ext.Strings(), ext.Sets(), ext.Encoders(),
	}
	for _, name := range []string{"self", "object", "apiVersion", "kind", "metadata", "spec", "status", "data"} {
		options = append(options, cel.Variable(name, cel.DynType))
	}
	return cel.NewEnv(options...)
})

// source is the text of an expression. Unless it is checked, it may name any field of the object as a variable.
type source struct {
	text    string
	checked bool
}

// programs keeps a cel.Program by its source, since a wait judges an object at each of its changes.
var programs = lru.New(1000)

func (s source) compile() (cel.Program, error) {
	if cached, ok := programs.Get(s); ok {
		program, _ := cached.(cel.Program)
		return program, nil
	}
	env, err := environment()
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(s.text) == "" {
		return nil, errors.New("the expression is empty")
	}
	ast, issues := env.Parse(s.text)
	if issues.Err() == nil && s.checked {
		ast, issues = env.Check(ast)
	}
	if issues.Err() != nil {
		first := issues.Errors()[0]
		message := strings.TrimSuffix(first.Message, " (in container '')")
		return nil, fmt.Errorf("invalid CEL at %d:%d: %s", max(first.Location.Line(), 1), max(first.Location.Column(), 0)+1, message)
	}
	if kind := ast.OutputType().Kind(); s.checked && kind != types.BoolKind && kind != types.DynKind {
		return nil, fmt.Errorf("the expression gives %s, and must give true or false", ast.OutputType())
	}
	program, err := env.Program(ast, cel.CostLimit(maxCost), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, fmt.Errorf("invalid CEL: %w", err)
	}
	programs.Add(s, program)
	return program, nil
}

// outcome is what an expression says of an object.
type outcome struct {
	holds bool
	// problem says why it says nothing. The object may just lack a field, or else it may be hopeless to ask again.
	problem              string
	lacksField, hopeless bool
}

func (s source) evaluate(obj *unstructured.Unstructured) outcome {
	program, err := s.compile()
	if err != nil {
		return outcome{problem: err.Error(), hopeless: true}
	}
	// With these, has(status.phase) is false, and no error, for an object that has no status yet.
	variables := map[string]any{"spec": map[string]any{}, "status": map[string]any{}, "data": map[string]any{}}
	maps.Copy(variables, obj.Object)
	variables["self"], variables["object"] = obj.Object, obj.Object
	result, _, err := program.Eval(variables)
	if err == nil {
		holds, ok := result.(types.Bool)
		if !ok {
			return outcome{problem: "the expression gives " + result.Type().TypeName() + ", and must give true or false", hopeless: result != types.NullValue}
		}
		return outcome{holds: bool(holds)}
	}
	if _, stopped := errors.AsType[interpreter.EvalCancelledError](err); stopped {
		return outcome{problem: fmt.Sprintf("the expression costs more than the limit of %d", maxCost), hopeless: true}
	}
	message := err.Error()
	o := outcome{problem: message, lacksField: strings.HasPrefix(message, "no such key") || strings.HasPrefix(message, "index out of bounds")}
	if obj.GetKind() == "Secret" || decrypted.Fields(obj.Object) != nil {
		o.problem = "the expression does not fit the object" // The message may quote a value.
	}
	return o
}

// brief returns the expression on one line, cut to fit a status.
func (s source) brief() string {
	const longest = 100
	text := []rune(strings.Join(strings.Fields(s.text), " "))
	if len(text) > longest {
		return string(text[:longest-1]) + "…"
	}
	return string(text)
}
