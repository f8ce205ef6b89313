package apps

import (
	"reflect"
	"slices"
	"strings"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/wire/codec"
)

const mayBeDefaults = "without the server's dry run, fields that only the cluster has are taken for defaults"

// filledInByFlux are the fields that Flux sends though a manifest lacks them, and whose defaults it therefore owns.
var filledInByFlux = []string{"protocol", "targetPort", "strategy", "updateStrategy"}

// withoutDefaults takes out of a change what the server's dry run would have shown to be none. It reports whether it had to guess.
func withoutDefaults(c apply.Change, app *Application) (guessed bool) {
	if c.Before == nil || c.After == nil || c.Before.Object["spec"] == nil {
		return false
	}
	respell(c.Before.Object["spec"], c.After.Object["spec"], codec.AsStored(c.After.GroupVersionKind(), c.After.Object)["spec"])
	// Helm and Argo CD may have written whole objects, and then own their defaults too.
	return strings.Contains(c.Note, takenOver) && restore(c.Before.Object["spec"], c.After.Object["spec"], func(key string) bool {
		return app.Kind != KindKustomization || codec.BuiltIn(c.After.GroupVersionKind()) && slices.Contains(filledInByFlux, key)
	})
}

// respell gives after the values of before wherever the server would store it so, as it stores 0.5 as 500m and an empty text not at all.
func respell(before, after, stored any) {
	switch after := after.(type) {
	case map[string]any:
		old, _ := before.(map[string]any)
		kept, _ := stored.(map[string]any)
		for key, value := range after {
			if !reflect.DeepEqual(old[key], kept[key]) {
				respell(old[key], value, kept[key])
			} else if after[key] = old[key]; old[key] == nil {
				delete(after, key)
			}
		}
	case []any:
		old, _ := before.([]any)
		kept, _ := stored.([]any)
		for i := range min(len(after), len(old), len(kept)) {
			respell(old[i], after[i], kept[i])
		}
	}
}

// restore gives after those of the chosen fields that only before has, and reports whether there were any.
func restore(before, after any, chosen func(key string) bool) (restored bool) {
	switch after := after.(type) {
	case map[string]any:
		old, _ := before.(map[string]any)
		for key, value := range old {
			if _, has := after[key]; !has && chosen(key) {
				after[key], restored = value, true
			} else if restore(value, after[key], chosen) {
				restored = true
			}
		}
	case []any:
		old, _ := before.([]any)
		for i := 0; i < len(after) && len(old) == len(after); i++ {
			restored = restore(old[i], after[i], chosen) || restored
		}
	}
	return restored
}
