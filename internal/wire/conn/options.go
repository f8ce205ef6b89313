package conn

import (
	"fmt"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/thole-dev/thole/internal/wire/stored"
)

// Family is a set of options that the same calls take.
type Family uint8

// The families of options.
const (
	Selectors     Family = 1 << iota // Labels, Fields
	Paging                           // PageSize
	DryRuns                          // DryRun
	Managing                         // FieldManager
	Forcing                          // Force
	Deleting                         // Propagation, Grace
	Preconditions                    // IfUID, IfVersion, IgnoreAbsent
	Watching                         // package live's options
)

// Options is the sum of a call's options.
type Options struct {
	// Labels and Fields are never nil. Check MatchesNothing before sending them.
	Labels       labels.Selector
	Fields       fields.Selector
	PageSize     int64
	DryRun       bool
	FieldManager string
	Force        bool
	Delete       metav1.DeleteOptions
	IgnoreAbsent bool
	// Package live sets and reads these.
	OrOwnNamespace, KeepManagedFields bool
	// The adapter for controller-runtime sets these, and package live reads them.
	Keeper      stored.Keeper
	NoBookmarks bool

	allowed Family
	nothing bool
	err     error
}

// ParseOptions sums options, and refuses those outside the allowed families:
// a selector that a delete ignored would be a nasty surprise.
func ParseOptions[O ~func(*Options)](options []O, allowed Family) (Options, error) {
	o := Options{Labels: labels.Everything(), Fields: fields.Everything(), allowed: allowed}
	for _, option := range options {
		option(&o)
	}
	return o, o.err
}

// Use is called by each option, with its name for the error.
func (o *Options) Use(family Family, name string) {
	if o.allowed&family == 0 {
		o.Fail(fmt.Errorf("the option %s does not apply to this call", name))
	}
}

// Fail records a bad option.
func (o *Options) Fail(err error) {
	if o.err == nil {
		o.err = err
	}
}

// AddLabels narrows the label selector.
func (o *Options) AddLabels(selector labels.Selector) {
	requirements, selectable := selector.Requirements()
	if !selectable {
		o.Labels, o.nothing = labels.Nothing(), true
	}
	o.Labels = o.Labels.Add(requirements...)
}

// AddFields narrows the field selector.
func (o *Options) AddFields(selector fields.Selector) {
	switch {
	case selector.Empty():
	case selector.String() == "":
		o.nothing = true
	case o.Fields.Empty():
		o.Fields = selector
	default:
		o.Fields = fields.AndSelectors(o.Fields, selector)
	}
}

// MatchesNothing reports a selector such as labels.Nothing(), which prints as
// the empty string and so would match everything if it were sent.
func (o Options) MatchesNothing() bool { return o.nothing }

// Query returns the selectors and write options as a request's query.
func (o Options) Query() url.Values {
	query := url.Values{}
	set := func(key, value string) {
		if value != "" {
			query.Set(key, value)
		}
	}
	set("labelSelector", o.Labels.String())
	set("fieldSelector", o.Fields.String())
	set("fieldManager", o.FieldManager)
	if o.DryRun {
		set("dryRun", metav1.DryRunAll)
	}
	if o.Force {
		set("force", "true")
	}
	return query
}
