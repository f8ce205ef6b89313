// Package spelling finds the word that a mistyped one was meant to be.
package spelling

import "strings"

// Nearest returns the first of the closest candidates, ignoring letter case,
// if it is close enough to be a slip of the hand.
func Nearest(word string, candidates []string) (string, bool) {
	word = strings.ToLower(word)
	best, least := "", min(1+len(word)/4, 3)+1
	if len(word) < 3 {
		least = 1
	}
	for _, candidate := range candidates {
		if max(len(word)-len(candidate), len(candidate)-len(word)) >= least {
			continue
		}
		if d := distance(word, strings.ToLower(candidate)); d < least {
			best, least = candidate, d
		}
	}
	return best, best != ""
}

// distance counts insertions, deletions, replacements and swaps of neighbours.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], d[i-2][j-2]+1)
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
