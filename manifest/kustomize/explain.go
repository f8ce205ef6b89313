package kustomize

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/thole-dev/thole/manifest"
)

// Kustomize's errors quote whole objects, patches and settings, and a broken input can put a Secret's value anywhere in
// those. So no value is searched for. What is passed on is the parts of a message that are known to hold none.

const (
	// objectID matches Kind.version.group/name.namespace.
	objectID = `[\w.\[\]-]+/[\w.:\[\]-]+`
	// fieldPath matches the path of a field, but not a value in a condition such as [name=web].
	fieldPath = `[\w./~*-]+`
)

// harmless is compiled when it is first needed, since that would add much to the start of every program.
var harmless = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(strings.Join(harmlessParts, "|")) })

var harmlessParts = []string{
	// The kustomization.
	`unknown field( "[A-Za-z]{1,30}")?`,
	`cannot unmarshal (string|number|bool|array|object) into Go (struct field [\w.]+|value) of type [\w.\[\]]+`,
	`kustomization.yaml is empty`,
	`(kind|apiVersion( for \w+)?) should be [\w./]+( or \w+)?`,
	`expected kind (!= )?'Component'`,
	`cycle detected`,
	`cannot be absolute`,
	`is ambiguous`,
	`is not in or below`,
	`must be within the repo`,
	`label name '[\w./-]+' exists in both commonLabels and labels`,
	`the field 'sortOptions[\w.]+' (must be one of \[fifo, legacy\]|is set but the selected sort order is)`,
	`conflicting fieldspecs`,
	`external plugins disabled`,
	`unable to load builtin( \w+\.builtin)?`,
	`not a (generator|transformer)`,
	// Objects.
	`may not add resource with an already registered id: ` + objectID,
	`namespace transformation produces ID conflict`,
	`found multiple possible referrals: ` + objectID + `(, ` + objectID + `)*`,
	`updating name reference in '` + fieldPath + `' field of '` + objectID + `'`,
	`considering field '[\w./\[\]\\-]+' of object ` + objectID,
	`expected (sequence or mapping node|a mapping node)`,
	`wrong [Nn]ode [Kk]ind(: expected \w+ but got \w+)?`,
	`empty item at ` + fieldPath,
	`missing (kind|metadata.name|Resource metadata)`,
	`mapping key "[\w./-]+" already defined`,
	`resource with name [\w.-]+ does not match a config`,
	// Generators.
	`a configmap must have a name`,
	`illegally repeats the key`,
	`key name or file path contains '='`,
	`does not exist; cannot merge or replace`,
	`behavior must be merge or replace`,
	`found multiple objects`,
	// Patches.
	`(no|multiple) matches for (Id|Current) ` + objectID,
	`failed to find unique target for patch`,
	`must specify (one of patch and path|a target for (JSON )?patch|the target name|a file path or jsonOp, not both)`,
	`patch and path can't be set at the same time`,
	`unable to parse SM or JSON patch`,
	`illegally qualifies as both an SM and JSON patch`,
	`Multiple Strategic-Merge Patches in one .patches. entry is not allowed to set .patches.target. field`,
	`unable to find patch target`,
	`empty (file path and empty (jsonOp|patch content)|json patch operations)`,
	`unknown patch strategy`,
	`(add|remove|replace|move|copy|test) operation (does not apply: (doc )?is missing (destination |from )?(path|key): "?/` + fieldPath + `"?|failed to decode (path|from))`,
	`error in (add|remove|move|copy|test) for (path|from): '/` + fieldPath + `'`,
	`Unable to (access invalid index: -?\d+|remove nonexistent key)`,
	`testing value /` + fieldPath + ` failed`,
	`failed to get the patch file`,
	`missing (path|from|value) field`,
	// Replacements and variables.
	`nothing selected by( ` + objectID + `)?`,
	`multiple matches for selector( ` + objectID + `)?`,
	`replacements must specify a source and at least one target`,
	`target must specify resources to select`,
	`cannot specify both path and inline replacement`,
	`value and resource selectors are mutually exclusive`,
	`(fieldPath .` + fieldPath + `. )?is missing for replacement source( ` + objectID + `)?`,
	`unable to find (or create )?field ("` + fieldPath + `" in replacement target|in structured data)?`,
	`options.index -?\d+ is out of bounds`,
	`delimiter option can only be used with scalar nodes`,
	`not found in corresponding resource`,
	`cannot be mapped to a field in the set of known resources`,
	`var '\w+' already encountered`,
	// Git is given nothing but a URL.
	`no 'git' program on path`,
	`hit \d+\w+ timeout running`,
	`failed to run '[^' ]*git(\.exe)? (?s:.*)`,
	`kustomize cannot handle this input`,
}

// reworded has the causes behind messages that name none.
var reworded = map[string]string{
	"Unexpected kind: ":          "the op of a JSON patch must be add, remove, replace, move, copy or test",
	"must specify --enable-helm": "a chart cannot be a generator; list it under helmCharts",
	"number of previous names":   "a name or a namespace has a comma in it",
}

var (
	secretWords = regexp.MustCompile(`(?i)\bsecret\b|secretGenerator|stringData`)
	// Kustomize names each base on the way to a fault.
	baseOnTheWay = regexp.MustCompile(`(?:recursed accumulation of|couldn't make target for) path '([^']+)'`)
)

func mentionsSecret(text []byte) bool { return secretWords.Match(text) }

// explain returns the place and the cause of a build's failure.
func (r *reader) explain(err error) *manifest.Error {
	if r.refusal != nil {
		return errorIn(r.job.Shown, r.refusal)
	}
	// The reader's own errors come straight from it, and not through kustomize.
	if own, ok := err.(*manifest.Error); ok { //nolint:errorlint // One that kustomize has wrapped is not the whole cause.
		return own
	}
	where := r.top
	for _, match := range baseOnTheWay.FindAllStringSubmatch(err.Error(), -1) {
		if base := r.kustomizations[match[1]]; base != nil {
			where = base.name
		}
	}
	if where == "" {
		where = r.job.Shown
	}
	cause := r.withoutInput(err)
	if r.failedDownload != nil && strings.Contains(err.Error(), r.failedDownload.Error()) {
		// Kustomize tries a URL as a file and then as a repository, and either may have been meant.
		if strings.Contains(cause.Error(), "git") {
			cause = fmt.Errorf("%w; as a repository: %w", r.failedDownload, cause)
		} else {
			cause = r.failedDownload
		}
	}
	return &manifest.Error{Source: manifest.Source{File: where}, Err: cause}
}

var urlQuery = regexp.MustCompile(`(https?://[^\s?'"]+)\?[^\s'"]*`)

// withoutInput returns what may be shown of an error of kustomize's.
func (r *reader) withoutInput(err error) error {
	message := urlQuery.ReplaceAllString(withoutCredentials(err.Error()), "$1")
	if strings.Contains(message, "accumulated size increase of copy") {
		return fmt.Errorf("%w: a JSON patch copies more than %d MiB", manifest.ErrLimit, maxCopied>>20)
	}
	for theirs, ours := range reworded {
		if strings.Contains(message, theirs) {
			return errors.New(ours)
		}
	}
	if parts := harmless().FindAllString(message, -1); len(parts) > 0 {
		return errors.New(strings.TrimSpace(strings.Join(slices.Compact(parts), ": ")))
	}
	if r.sawSecret {
		return errors.New(`kustomize refuses this input, with a message that may quote a Secret; "kubectl kustomize" prints it`)
	}
	return errors.New(strings.NewReplacer(mountPoint+string(filepath.Separator), "", mountPoint, ".").Replace(message))
}
