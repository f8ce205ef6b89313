package input

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/thole-dev/thole/internal/wire/builtin"
)

// identify fills in the digests by which a set knows its input again. One that could
// confirm a guess at a secret value is kept apart, to be stored only in a Secret.
func (in *Input) identify() error {
	public, private := []string{"version " + in.Source.Version}, map[string][]string{}
	for _, o := range slices.Concat(in.Objects, in.Hooks) {
		switch {
		case o.Implied || in.Carries(o):
		case o.Is(builtin.Secret):
			public, private[o.ID.Namespace] = append(public, o.ID.String()), append(private[o.ID.Namespace], o.Digest)
		case o.Kept:
			public = append(public, "kept "+o.Digest)
		default:
			public = append(public, o.Digest)
		}
	}
	if len(in.Source.Values) > 0 {
		values, err := json.Marshal(in.Source.Values)
		if err != nil {
			return fmt.Errorf("the source's values: %w", err)
		}
		public, private[in.Set.Namespace] = append(public, "values"), append(private[in.Set.Namespace], string(values))
	}
	in.Digest, in.SecretDigests = digestOf(public), map[string]string{}
	for namespace, parts := range private {
		in.SecretDigests[namespace] = digestOf(parts)
	}
	return nil
}

func digestOf(parts []string) string {
	slices.Sort(parts)
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(parts, "\n"))))
}
