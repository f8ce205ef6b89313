package apps

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

var (
	strictGate      = regexp.MustCompile(`StrictPostBuildSubstitutions=(\w+)`)
	controllerImage = regexp.MustCompile(`kustomize-controller:(v\d+\.\d+\.\d+)`)
	// firstStrict is the first kustomize-controller that has that gate on by default.
	firstStrict = semver.New(1, 9, 0, "", "")
)

// installsLenientFlux reports whether the objects have a kustomize-controller that takes an undefined variable for empty.
func installsLenientFlux(objects []manifest.Object) bool {
	return slices.ContainsFunc(objects, func(o manifest.Object) bool {
		if o.GetKind() != "Deployment" || !strings.HasPrefix(o.GetName(), "kustomize-controller") {
			return false
		}
		text, _ := json.Marshal(nested.At[any](o.Object, "spec", "template", "spec", "containers")) // It was read from JSON.
		if gates := strictGate.FindAllSubmatch(text, -1); gates != nil {
			strict, err := strconv.ParseBool(string(gates[len(gates)-1][1]))
			return err == nil && !strict
		}
		image := controllerImage.FindSubmatch(text)
		if image == nil {
			return false
		}
		version, err := semver.NewVersion(string(image[1]))
		return err == nil && version.LessThan(firstStrict)
	})
}
