package set

import (
	"fmt"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
)

func TestSurplusSparesWhatIsStillNeeded(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		newest Revision
		hold   int
		want   string
	}{
		"within the limit":             {Revision{Outcome: Deployed, Limit: 4}, 0, "[]"},
		"beyond it":                    {Revision{Outcome: Deployed, Limit: 2}, 0, "[1 2]"},
		"the last deployed":            {Revision{Outcome: Failed, Limit: 1}, 0, "[1 3]"},
		"no history":                   {Revision{Outcome: Failed}, 0, "[1 2 3]"},
		"what a hold is from":          {Revision{Outcome: Deployed, Limit: 1, RollbackTo: 1, Stored: true}, 3, "[1 2]"},
		"the only copy of what's held": {Revision{Outcome: Deployed, Limit: 1, RollbackTo: 1}, 3, "[2]"},
		"an unfinished rollback":       {Revision{Outcome: Failed, Limit: 1, RollbackTo: 1}, 0, "[3]"},
	} {
		c.newest.Number = 4
		h := History{Hold: c.hold, Revisions: []Revision{{Number: 1, Outcome: Deployed}, {Number: 2, Outcome: Deployed}, {Number: 3, Outcome: Failed}, c.newest}}
		var numbers []int
		for _, r := range h.Surplus() {
			numbers = append(numbers, r.Number)
		}
		testkit.Equal(t, name, fmt.Sprint(numbers), c.want)
	}
}
