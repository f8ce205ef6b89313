package chart

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/Masterminds/semver/v3"
)

// highest returns the one of the versions that is wanted exactly, or else the highest in the wanted range.
func highest(versions []string, wanted string) (string, error) {
	if wanted != "" && slices.Contains(versions, wanted) {
		return wanted, nil
	}
	allowed, err := semver.NewConstraint(cmp.Or(wanted, "*"))
	if err != nil {
		return "", fmt.Errorf("%q is neither a version nor a range of versions", wanted)
	}
	var best, newest *semver.Version
	for _, text := range versions {
		version, err := semver.NewVersion(text)
		if err != nil {
			continue
		}
		if newest == nil || version.GreaterThan(newest) {
			newest = version
		}
		if allowed.Check(version) && (best == nil || version.GreaterThan(best)) {
			best = version
		}
	}
	switch {
	case best != nil:
		return best.Original(), nil
	case newest == nil:
		return "", errors.New("the chart has no versions")
	case wanted == "":
		return "", fmt.Errorf("the chart has only pre-releases; name a version, such as %s", newest.Original())
	}
	return "", fmt.Errorf("no version fits %q; the highest is %s", wanted, newest.Original())
}

func checkVersion(version, wanted string) error {
	if _, err := highest([]string{version}, wanted); err != nil && wanted != "" {
		return fmt.Errorf("the chart has version %s, which does not fit %q", version, wanted)
	}
	return nil
}
