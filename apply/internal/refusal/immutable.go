package refusal

import (
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

// The server has no code for "immutable", only these words. They cover every
// complaint about a change in the update validation of Kubernetes' own kinds.
var immutableWords = regexp.MustCompile(strings.Join([]string{
	`\b(is|are) immutable`, `may not (change|be changed|be updated)`, `cannot change roleRef`, `updates? (to|from) .*(is|are) forbidden`,
	`can ?not be (modified|cleared|unset|set once)`, `can only be modified in tandem`, `only (additions|deletion) .*allowed`, `no additions/deletions`,
	`may not (add or remove containers|(add|remove or update) (AppArmor|mirror pod))`, `must not update from`,
	`(can not be less than|must be less than or equal to) (previous value|status\.capacity)`,
}, "|"))

var (
	quotedValue = regexp.MustCompile(`"(\\.|[^"\\])*"`)
	equality    = regexp.MustCompile(`^\(?(self|oldSelf)([\w.?]*)==(self|oldSelf)([\w.?]*)\)?$`)
)

// Immutable reports whether every cause of a refusal is that a field may not change.
// The schema is that of a custom kind, and nil for the others.
func Immutable(err error, kind schema.GroupKind, s fields.Schema) bool {
	some := false
	for _, cause := range Causes(err) {
		switch {
		case SaysImmutable(cause) || frozenByRule(s, cause):
			some = true
		// Dropping a template's labels drops the generated ones too, which a new Job gets anew.
		case kind == builtin.Job && within(cause.Field, "spec.template.metadata.labels"):
		default:
			return false
		}
	}
	return some && apierrors.IsInvalid(err)
}

// SaysImmutable reports whether the server's words for a cause mean that the field may not change.
func SaysImmutable(cause metav1.StatusCause) bool {
	// The words must be the server's, not those of a value that it quotes.
	return immutableWords.MatchString(quotedValue.ReplaceAllString(cause.Message, `""`))
}

// frozenByRule reports whether the cause comes from a rule that a value equal its old self.
func frozenByRule(s fields.Schema, cause metav1.StatusCause) bool {
	path, _ := fields.ParsePath(cause.Field) // the root has no path
	return slices.ContainsFunc(s.Rules(path), func(rule fields.Rule) bool {
		message := strings.TrimSpace(rule.Message)
		if message == "" {
			message = "failed rule: " + strings.TrimSpace(rule.Text)
		}
		return freezes(rule.Text) && (rule.Computed || strings.HasSuffix(cause.Message, message))
	})
}

func freezes(rule string) bool {
	for term := range strings.SplitSeq(strings.Join(strings.Fields(rule), ""), "&&") {
		if m := equality.FindStringSubmatch(term); m == nil || m[1] == m[3] || m[2] != m[4] {
			return false
		}
	}
	return true
}

// within reports whether field, as the server names it, is outer or a part of it.
func within(field, outer string) bool {
	rest, found := strings.CutPrefix(field, outer)
	return found && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

// Fields names the outermost fields that the server complains of.
func Fields(causes []metav1.StatusCause) string {
	var names []string
	for _, cause := range causes {
		inner := slices.ContainsFunc(causes, func(c metav1.StatusCause) bool { return c.Field != cause.Field && within(cause.Field, c.Field) })
		if cause.Field != "" && cause.Field != "<nil>" && !inner && !slices.Contains(names, cause.Field) {
			names = append(names, cause.Field)
		}
	}
	if len(names) == 0 {
		return "a field"
	}
	return strings.Join(names, ", ")
}
