package status

import (
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/sets"
)

// meaning is what a phase, or a condition's type or reason, says of an object.
type meaning int

const (
	neutral meaning = iota
	good
	busy
	bad
)

func wordSet(list string) sets.Set[string] { return sets.New(strings.Fields(list)...) }

// Controllers name their states freely, but build the names from few words.
var (
	finishedWords = wordSet(`complete completed done finished succeeded success successful successfully`)
	goodWords     = finishedWords.Union(wordSet(`accepted active admitted applied approved attached available bound configured connected
		created deployed established exists green healthy initialized installed issued ok online operational pass passed programmed
		provisioned reachable ready reconciled registered resolved running synced synchronized updated valid validated verified`))
	pausedWords = wordSet(`hibernated paused stopped suspended`)
	busyWords   = pausedWords.Union(wordSet(`applying awaiting bootstrapping building configuring connecting creating deleting deploying draining
		expanding initialising initializing installing issuing launching migrating modifying pausing pending preparing progress progressing
		provisioning queued reconciling recovering replacing restarting restoring resuming retrying rolling scaling scheduling starting
		stopping submitted syncing terminating unknown updating upgrading validating waiting`))
	badWords = wordSet(`abnormal aborted backoff bad blocked broken canceled cancelled cannot conflict conflicted corrupted crash crashed critical
		dangling dead degraded denied disconnected down err error errored errors exceeded exception expired fail failed failing failure failures
		fatal faulted forbidden inconclusive inconsistent incompatible invalid lost misconfigured missing offline problem problems red refused rejected
		stalled stuck timeout timedout unable unauthorized unrecoverable unschedulable unsupported warning`)
	negations = wordSet(`no non not without`)
)

// words splits "DNSConfigError", "HEALTH_ERR" or a sentence into words in lower case.
func words(name string) []string {
	var split []string
	for _, part := range strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		letters, start := []rune(part), 0
		for i := 1; i < len(letters); i++ {
			endsAcronym := i+1 < len(letters) && unicode.IsLower(letters[i+1])
			if unicode.IsUpper(letters[i]) && (!unicode.IsUpper(letters[i-1]) || endsAcronym) {
				split, start = append(split, strings.ToLower(string(letters[start:i]))), i
			}
		}
		split = append(split, strings.ToLower(string(letters[start:])))
	}
	return split
}

// meaningOf returns the worst meaning among a name's words. "NoPodReady" and
// "Unhealthy" are bad, "NoErrors" and "ProvisioningSucceeded" good.
func meaningOf(name string) meaning {
	all, worst, negated := words(name), neutral, false
	for i, word := range all {
		next := ""
		if i+1 < len(all) {
			next = all[i+1]
		}
		switch positive, isUn := strings.CutPrefix(word, "un"); {
		case negations.Has(word), word == "0" && badWords.Has(next):
			negated = true
			continue
		case badWords.Has(word), isUn && goodWords.Has(positive), word == "timed" && next == "out", word == "back" && next == "off":
			if !negated && next != "free" {
				return bad
			}
			worst = max(worst, good)
		case goodWords.Has(word), word == "found" && negated:
			if negated {
				return bad
			}
			worst = max(worst, good)
		case busyWords.Has(word), word == "out" && next == "of":
			if !negated && !finishedWords.Has(all[len(all)-1]) {
				worst = busy
			}
		default:
			continue // A negation reaches to the next word that has a meaning.
		}
		negated = false
	}
	return worst
}

// mentions reports whether one of the name's words is in the set.
func mentions(name string, set sets.Set[string]) bool {
	return slices.ContainsFunc(words(name), set.Has)
}
