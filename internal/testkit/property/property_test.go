package property

import (
	"flag"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestEveryRunDrawsTheSameValues(t *testing.T) {
	var runs [2][]int
	for i := range runs {
		Check(t, func(t *rapid.T) { runs[i] = append(runs[i], rapid.Int().Draw(t, "n")) })
	}
	random := false
	flag.Visit(func(f *flag.Flag) { random = random || f.Name == "rapid.seed" && f.Value.String() == "0" })
	if len(runs[0]) == 0 || slices.Equal(runs[0], runs[1]) == random {
		t.Errorf("drew %v, and then %v", runs[0], runs[1])
	}
}
