package thole

import (
	"cmp"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/internal/wire/conn"
)

// Option adjusts one call. A call refuses an option that it would have to
// ignore. Several selectors must all match.
type Option func(*conn.Options)

func option(family conn.Family, name string, set func(*conn.Options)) Option {
	return func(o *conn.Options) {
		o.Use(family, name)
		set(o)
	}
}

// orRefusal returns the option, or if its argument is bad, one that fails the call.
func orRefusal(good Option, bad bool, format string, args ...any) Option {
	if !bad {
		return good
	}
	return func(o *conn.Options) { o.Fail(fmt.Errorf(format, args...)) }
}

// Labels selects by label, in kubectl's syntax: "tier=web,env in (a,b)".
func Labels(selector string) Option {
	parsed, err := labels.Parse(selector)
	return orRefusal(LabelSelector(parsed), err != nil, "label selector %q: %w", selector, err)
}

// LabelSelector selects by label. labels.Nothing() matches nothing.
func LabelSelector(selector labels.Selector) Option {
	add := option(conn.Selectors, "Labels", func(o *conn.Options) { o.AddLabels(selector) })
	return orRefusal(add, selector == nil, "the label selector is nil")
}

// Fields selects by field, in kubectl's syntax: "spec.nodeName=a".
func Fields(selector string) Option {
	parsed, err := fields.ParseSelector(selector)
	return orRefusal(FieldSelector(parsed), err != nil, "field selector %q: %w", selector, err)
}

// FieldSelector selects by field. fields.Nothing() matches nothing.
func FieldSelector(selector fields.Selector) Option {
	add := option(conn.Selectors, "Fields", func(o *conn.Options) { o.AddFields(selector) })
	return orRefusal(add, selector == nil, "the field selector is nil")
}

// PageSize sets how many objects a list asks for at a time; 500 by default.
func PageSize(n int) Option {
	set := option(conn.Paging, "PageSize", func(o *conn.Options) { o.PageSize = int64(n) })
	return orRefusal(set, n < 1, "the page size %d is below 1", n)
}

// DryRun has the server check a write and answer it, but store nothing.
func DryRun() Option {
	return option(conn.DryRuns, "DryRun", func(o *conn.Options) { o.DryRun = true })
}

// FieldManager replaces [Config.FieldManager] for one write.
func FieldManager(name string) Option {
	return option(conn.Managing, "FieldManager", func(o *conn.Options) { o.FieldManager = name })
}

// Force lets an apply take fields from other managers instead of failing.
func Force() Option {
	return option(conn.Forcing, "Force", func(o *conn.Options) { o.Force = true })
}

// IfUID makes a delete fail with a conflict if the name now belongs to another object.
func IfUID(uid types.UID) Option {
	return option(conn.Preconditions, "IfUID", func(o *conn.Options) { preconditions(o).UID = &uid })
}

// IfVersion makes a delete fail with a conflict if the object has changed since that resource version.
func IfVersion(resourceVersion string) Option {
	return option(conn.Preconditions, "IfVersion", func(o *conn.Options) { preconditions(o).ResourceVersion = &resourceVersion })
}

func preconditions(o *conn.Options) *metav1.Preconditions {
	o.Delete.Preconditions = cmp.Or(o.Delete.Preconditions, &metav1.Preconditions{})
	return o.Delete.Preconditions
}

// IgnoreAbsent makes deleting what is not there a success.
func IgnoreAbsent() Option {
	return option(conn.Preconditions, "IgnoreAbsent", func(o *conn.Options) { o.IgnoreAbsent = true })
}

// Propagation says what becomes of a deleted object's dependants. The default
// is kubectl's, metav1.DeletePropagationBackground, for every kind.
func Propagation(policy metav1.DeletionPropagation) Option {
	return option(conn.Deleting, "Propagation", func(o *conn.Options) { o.Delete.PropagationPolicy = &policy })
}

// Grace sets how long a deleted pod may take to stop, rounded up to seconds.
func Grace(d time.Duration) Option {
	seconds := int64((d + time.Second - 1) / time.Second)
	set := option(conn.Deleting, "Grace", func(o *conn.Options) { o.Delete.GracePeriodSeconds = &seconds })
	return orRefusal(set, d < 0, "the grace period %s is negative", d)
}
