package apply

import (
	"context"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/fields"
)

var (
	// The server has no code for "immutable", only these words.
	immutableWords = regexp.MustCompile(`\b(is|are) immutable|may not change once set|cannot change roleRef|updates to .* are forbidden|` +
		`may not change fields|may not be changed|may not add or remove containers`)
	quotedValue = regexp.MustCompile(`"(\\.|[^"\\])*"`)
	equality    = regexp.MustCompile(`^\(?(self|oldSelf)([\w.?]*)==(self|oldSelf)([\w.?]*)\)?$`)
)

// immutable reports whether every cause of a refusal is that a field may not change.
func (r *run) immutable(ctx context.Context, it *item, refusal error) bool {
	_, causes := refusalOf(refusal)
	some := false
	for _, cause := range causes {
		switch {
		case saysImmutable(cause) || custom(it.kind) && frozenByRule(r.schemaOf(ctx, it), cause):
			some = true
		// Dropping a template's labels drops the generated ones too, which a new Job gets anew.
		case it.id.GroupKind() == jobKind && within(cause.Field, "spec.template.metadata.labels"):
		default:
			return false
		}
	}
	return some
}

func saysImmutable(cause metav1.StatusCause) bool {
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

// causedFields names the outermost fields that the server complains of.
func causedFields(causes []metav1.StatusCause) string {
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

// immutableError leaves out the server's message, which can quote a whole pod template.
type immutableError struct {
	causes string
	cause  error
}

func (e *immutableError) Error() string {
	return e.causes + " is immutable, so the object " + ErrImmutable.Error() +
		"; --recreate, or the annotation " + recreateAnnotation + ": on-change, deletes it and creates it anew"
}

func (e *immutableError) Unwrap() []error { return []error{ErrImmutable, e.cause} }
