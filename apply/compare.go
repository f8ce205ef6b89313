package apply

import (
	"cmp"
	"reflect"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/secret"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/manifest"
)

// Compare returns the change from one manifest of an object to another, with no cluster and so without defaults. Either may be the zero
// Object: that is a creation, or a pruning, or Kept if the object is marked never to be pruned. The change holds no secret value.
func Compare(before, after manifest.Object) Change {
	subject, action := after, Updated
	var old, next map[string]any
	if before.Unstructured == nil {
		action = Created
	} else {
		old = inOneForm(before)
	}
	if after.Unstructured == nil {
		subject, action = before, Pruned
	} else {
		next = inOneForm(after)
	}
	kind := subject.GroupVersionKind().GroupKind()
	c := Change{
		ID:         ID(object.IDOf(kind, subject.GetNamespace(), cmp.Or(subject.GetName(), subject.GetGenerateName()))),
		APIVersion: subject.GetAPIVersion(), Source: after.Source, Action: action,
	}
	if reflect.DeepEqual(decrypted.WithoutNote(old), decrypted.WithoutNote(next)) {
		c.Action = Unchanged
		return c
	}
	if why := marked.Why(subject, marked.NeverPrune); action == Pruned && why != "" {
		c.Action, c.Note = Kept, why
	}
	if kind == builtin.Secret {
		old, next = secret.Redact(old, next)
	} else {
		old, next = decrypted.Redact(old, next)
	}
	c.Before, c.After = detached(decrypted.WithoutNote(old)), detached(decrypted.WithoutNote(next))
	return c
}

// inOneForm gives a Secret one form, whether its values are in data or in stringData.
func inOneForm(o manifest.Object) map[string]any {
	if o.GroupVersionKind().GroupKind() == builtin.Secret {
		if normal, err := secret.Normalize(o.Object); err == nil {
			return normal
		}
	}
	return o.Object
}
