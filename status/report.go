package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/thole-dev/thole/internal/wire/nested"
)

var (
	// phaseWords end the names of the fields that hold a state, such as "phase", "syncStatus" or "health".
	phaseWords = wordSet(`health phase result state status`)
	// flagWords are the names of the booleans that must be true.
	flagWords = wordSet(`available healthy pass passed ready readyToUse succeeded success synced valid`)
	// errorWords are in the names of the fields that are empty while all is well, such as "errors" or "failureMessage".
	errorWords = wordSet(`err error errors failure`)
	textWords  = wordSet(`description message messages msg reason`)
	// pastWords are in the names of the fields that tell what was, or what is wanted, and not what is.
	pastWords = wordSet(`annotations desired events history labels previous spec target template`)
	// sideWords are in the types of the conditions that a sound object may have false, such as "UpgradeAvailable".
	sideWords = wordSet(`active backup running update upgrade`)
	// overallTypes are the conditions that speak of the whole object, as Ready does.
	overallTypes = wordSet(`Available Healthy Reconciled Synced`)

	wantedCounts = []string{"desiredReplicas", "desiredNumberScheduled", "replicas", "instances", "matchedPods"}
	readyCounts  = []string{"readyReplicas", "availableReplicas", "numberReady", "numberAvailable", "readyInstances", "readyPods"}
	endTimes     = []string{"completionTime", "completionTimestamp", "completedAt", "finishedAt", "endTime", "terminationTime"}
)

// report reads the status of a kind that has no rule of its own. Each method
// returns what speaks against the object's being ready, or "" if nothing does.
type report struct{ obj *unstructured.Unstructured }

// ofReport judges by the most authoritative thing that the controller has written:
// a Ready condition, else the other conditions and the phase, else the details beneath them.
func ofReport(obj *unstructured.Unstructured) Status {
	status, isMap := obj.Object["status"].(map[string]any)
	if !isMap {
		status = map[string]any{"status": obj.Object["status"]}
	}
	switch status["conditions"].(type) {
	case nil, []any, map[string]any:
	default:
		return Status{Unknown, "its status cannot be read: status.conditions is not a list"}
	}
	r := report{obj}
	if why := r.finalFailure(status); why != "" {
		return Status{Failed, why}
	}
	var why string
	switch ready, found := findCondition(obj, "Ready"); {
	case !found:
		why = cmp.Or(r.conditions(status), r.fields(status), r.replicas(status), r.details(status))
	case ready.status != "True":
		why = cmp.Or(joined(ready.reason, ready.message), "its controller reports that it is not ready")
	default:
		why = r.despiteReady(status)
	}
	if why != "" {
		return Status{Updating, why}
	}
	return Status{State: Ready}
}

// finalFailure finds the few signs that a controller has given up. Most retry after reporting an error.
func (r report) finalFailure(status map[string]any) string {
	ended := slices.ContainsFunc(endTimes, func(field string) bool { return nested.Text(status, field) != "" })
	for _, c := range conditionsIn(status) {
		gaveUp := c.is("Stalled", "True") || ended && (c.is("Failed", "True") || c.is("Succeeded", "False"))
		if gaveUp && !c.olderThan(r.obj) {
			return cmp.Or(c.text(), c.String())
		}
	}
	// An object that runs again and again keeps the end time of its last run, but has a schedule.
	if phase := nested.Text(status, "phase"); ended && meaningOf(phase) == bad && nested.Text(r.obj.Object, "spec", "schedule") == "" {
		return joined("phase is "+phase, messageIn(status))
	}
	return ""
}

// despiteReady finds what overrules a true Ready condition, which some controllers leave standing.
func (r report) despiteReady(status map[string]any) string {
	for _, c := range conditionsIn(status) {
		weighty := overallTypes.Has(c.kind) || c.kind == "Reconciling" || meaningOf(c.kind) == bad
		if weighty && !c.olderThan(r.obj) && r.objects(c) {
			return c.String()
		}
	}
	for _, field := range []string{"phase", "state"} {
		if phase := nested.Text(status, field); meaningOf(phase) == bad {
			return joined(field+" is "+phase, messageIn(status))
		}
	}
	return ""
}

func (r report) conditions(fields map[string]any) string {
	for _, c := range conditionsIn(fields) {
		if c.olderThan(r.obj) && (c.kind == "Stalled" || c.kind == "Reconciling") {
			continue
		}
		if r.objects(c) {
			return c.String()
		}
	}
	return ""
}

// objects reports whether a condition speaks against readiness. Its type says which status is the good one.
func (r report) objects(c condition) bool {
	kind := meaningOf(c.kind)
	switch {
	case c.severity == "Info" || slices.Contains(words(c.kind), "warning"):
		return false
	case kind == bad:
		return c.status == "True" || c.status == ""
	case c.status == "True":
		// A Deployment, and what imitates it, stays Progressing once it is complete.
		return r.underWay(c.kind) && (c.kind != "Progressing" || meaningOf(c.reason) != good)
	case c.kind == "Available" && r.scaledToZero():
		return false
	case kind == good && !mentions(c.kind, sideWords):
		return c.status != ""
	}
	return c.status == "False" && meaningOf(c.reason) == bad
}

// underWay reports whether a name tells of unfinished work. A pause that the spec asks for is finished.
func (r report) underWay(name string) bool {
	if meaningOf(name) != busy {
		return false
	}
	asked := slices.ContainsFunc([]string{"pause", "paused", "suspend", "suspended"}, func(field string) bool { return nested.At[bool](r.obj.Object, "spec", field) })
	return !asked || !mentions(name, pausedWords)
}

func (r report) scaledToZero() bool {
	if wanted, ok := nested.Integer(r.obj.Object, "spec", "replicas"); ok {
		return wanted == 0
	}
	replicas, counted := nested.Integer(r.obj.Object, "status", "replicas")
	progress, _ := findCondition(r.obj, "Progressing")
	return counted && replicas == 0 && progress.status == "True" && meaningOf(progress.reason) == good
}

// fields reads the phases, flags and errors that stand directly in a map.
func (r report) fields(fields map[string]any) string {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		name := words(key)
		if len(name) == 0 || mentions(key, pastWords) || name[0] == "last" && saysWell(fields) {
			continue
		}
		last := name[len(name)-1]
		isError := slices.ContainsFunc(name, errorWords.Has) && (errorWords.Has(last) || textWords.Has(last))
		switch value := fields[key].(type) {
		case string:
			if phaseWords.Has(last) && (meaningOf(value) == bad || r.underWay(value)) || flagWords.Has(key) && strings.EqualFold(value, "false") {
				return joined(key+" is "+value, messageIn(fields))
			}
			if isError && value != "" && !strings.EqualFold(value, "none") && meaningOf(value) != good {
				return joined(key, value)
			}
		case bool:
			if !value && flagWords.Has(key) || value && (isError || key == "failed") {
				return joined(fmt.Sprint(key, " is ", value), messageIn(fields))
			}
		case int64:
			// A state that is a number tells nothing by itself, but only a bad one comes with a reason.
			if key == "state" && nested.Text(fields, "reason") != "" {
				return joined(fmt.Sprint("state is ", value), messageIn(fields))
			}
		case []any:
			if isError && len(value) > 0 {
				return joined(key, describe(value[0]))
			}
		case map[string]any:
			if isError && !isEmpty(value) {
				return joined(key, describe(value))
			}
		}
	}
	return ""
}

func (r report) replicas(status map[string]any) string {
	wanted, ok := nested.Integer(r.obj.Object, "spec", "replicas")
	for _, field := range wantedCounts {
		if !ok {
			wanted, ok = nested.Integer(status, field)
		}
	}
	for _, field := range readyCounts {
		if count, ok := nested.Integer(status, field); ok && count < wanted {
			return fmt.Sprintf("%d of %d ready", count, wanted)
		}
	}
	if count, _ := nested.Integer(status, "unavailableReplicas"); count > 0 {
		return fmt.Sprintf("%d of %d unavailable", count, wanted)
	}
	return ""
}

// details reads what is nested in the status. Beneath a good phase, only health and conditions
// count: a workflow that has succeeded may well list a step that failed and was tried again.
func (r report) details(status map[string]any) string {
	well := saysWell(status)
	read := func(key string, fields map[string]any) string {
		if slices.ContainsFunc(conditionsIn(fields), func(c condition) bool { return c.olderThan(r.obj) && meaningOf(c.kind) == good }) {
			return notSeen(r.obj).Reason
		}
		if well && key != "health" {
			return cmp.Or(r.conditions(fields), r.fields(map[string]any{"health": fields["health"]}))
		}
		// Some controllers copy the state of their container.
		if code, _ := nested.Integer(fields, "exitCode"); key == "waiting" && messageIn(fields) != "" || key == "terminated" && code != 0 {
			return cmp.Or(joined(nested.Text(fields, "reason"), nested.Text(fields, "message")), fmt.Sprint("exit code ", code))
		}
		return cmp.Or(r.conditions(fields), r.fields(fields))
	}
	if why := searchBeneath(status, read); why != "" {
		return why
	}
	if message := messageIn(status); !well && len(conditionsIn(status)) == 0 && meaningOf(message) == bad {
		return message
	}
	return ""
}

// searchBeneath calls read for each map nested in fields, and returns its first finding, led by the place.
func searchBeneath(fields map[string]any, read func(key string, fields map[string]any) string) string {
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if key == "conditions" || key == "lastState" || mentions(key, pastWords) {
			continue
		}
		items, isList := fields[key].([]any)
		if !isList {
			items = []any{fields[key]}
		}
		for _, item := range items {
			inner, isMap := item.(map[string]any)
			if !isMap {
				continue
			}
			if why := cmp.Or(read(key, inner), searchBeneath(inner, read)); why != "" {
				return joined(key+" "+nested.Text(inner, "name"), why)
			}
		}
	}
	return ""
}

// saysWell reports whether the main phase in a map, or its ready flag, is good.
func saysWell(fields map[string]any) bool {
	return fields["ready"] == true || meaningOf(cmp.Or(nested.Text(fields, "phase"), nested.Text(fields, "state"), nested.Text(fields, "status"))) == good
}

func messageIn(fields map[string]any) string {
	return cmp.Or(nested.Text(fields, "message"), nested.Text(fields, "errorMessage"), nested.Text(fields, "reason"), nested.Text(fields, "description"))
}

// describe words an entry of a list of errors.
func describe(entry any) string {
	if fields, ok := entry.(map[string]any); ok && messageIn(fields) != "" {
		return messageIn(fields)
	}
	return fmt.Sprint(entry)
}

// isEmpty reports whether a value holds nothing but zeros, as a status does that nobody has filled in.
func isEmpty(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return !slices.ContainsFunc(slices.Collect(maps.Values(value)), func(v any) bool { return !isEmpty(v) })
	case []any:
		return len(value) == 0
	}
	return value == nil || value == "" || value == false || value == int64(0)
}
