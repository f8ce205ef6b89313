package reconcile

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/thole-dev/thole/live"
)

// Filter decides whether an update of an object causes a call. Additions and removals always
// do; to leave objects out altogether, use a selector or [live.Query.Filter]. Updates in quick
// succession may be seen as one. [Run] refuses a filter that is for another type than its query.
type Filter struct {
	accept func(before, after any) bool
	check  func(object any) error
}

// When accepts the updates for which the function is true. It gets the object as it
// was and as it is, neither of them nil, and must not block.
func When[T any](accept func(before, after *T) bool) Filter { return filterOf(accept) }

// GenerationChanged accepts changes of the spec and the start of a deletion, but not changes of
// the status or other metadata. For kinds that have no generation, such as ConfigMap, it accepts
// every update. The type must have GetGeneration, as by embedding metav1.ObjectMeta.
func GenerationChanged() Filter {
	return filterOf(func(before, after interface{ GetGeneration() int64 }) bool {
		return after.GetGeneration() == 0 || after.GetGeneration() != before.GetGeneration()
	})
}

// AnyOf accepts the updates that at least one of the filters accepts.
func AnyOf(filters ...Filter) Filter {
	return Filter{
		accept: func(before, after any) bool {
			return slices.ContainsFunc(filters, func(f Filter) bool { return f.accept(before, after) })
		},
		check: func(object any) error { return checkFilters(filters, object) },
	}
}

func filterOf[O any](accept func(before, after O) bool) Filter {
	return Filter{
		accept: func(before, after any) bool { return accept(before.(O), after.(O)) },
		check: func(object any) error {
			if _, ok := object.(O); !ok {
				return fmt.Errorf("a filter takes a %s, and its query holds a %T", reflect.TypeFor[O](), object)
			}
			return nil
		},
	}
}

func checkFilters(filters []Filter, object any) error {
	for _, filter := range filters {
		if filter.check == nil {
			return errors.New("a filter is the zero value")
		}
		if err := filter.check(object); err != nil {
			return err
		}
	}
	return nil
}

func accepts[T any](filters []Filter, change live.Change[T]) bool {
	if len(filters) == 0 || change.Type != live.Updated {
		return true
	}
	before, errBefore := change.Old()
	after, errAfter := change.New()
	if errBefore != nil || errAfter != nil {
		return true // An undecodable object is reported further on, and a mended one needs a call.
	}
	return !slices.ContainsFunc(filters, func(f Filter) bool { return !f.accept(before, after) })
}
