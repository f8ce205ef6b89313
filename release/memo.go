package release

import (
	"encoding/json"
	"fmt"
	"slices"

	"helm.sh/helm/v4/pkg/chart/common"

	"github.com/thole-dev/thole/internal/wire/decrypted"
)

// memoFile is the file of an exported record's chart that has its memo. Helm's rollback copies it with the objects.
const memoFile = ".thole.json"

// A memo is what an import needs to know of a revision, and Helm's record has no field for. The format is described in docs/charts.md.
type memo struct {
	// Revision and Upgrade are what the templates saw.
	Revision int  `json:"revision"`
	Upgrade  bool `json:"upgrade,omitempty"`
	// Decrypted has those of the values that were encrypted.
	Decrypted []string `json:"decrypted,omitempty"`
}

func (r *revision) memoFiles() []*common.File {
	d := r.detail
	data, _ := json.Marshal(memo{d.Revision, d.Upgrade, decrypted.Within(r.Source.Values, d.Decrypted)}) // It has only plain types.
	return []*common.File{{Name: memoFile, Data: data}}
}

// readMemos gives each record, oldest first, the memo that an export has left in it, or else the one that follows from those before it.
func readMemos(records []*record) {
	known, encrypted := map[int]memo{}, []string{}
	for _, r := range records {
		// A rollback has the objects that were rendered for an earlier number.
		rendered := r.Version
		_, _ = fmt.Sscanf(r.Info.Description, "Rollback to %d", &rendered)
		m, kept := known[rendered]
		if !kept {
			m = memo{Revision: rendered, Upgrade: rendered > 1 && r.Info.Description != "Install complete"}
		}
		if at := slices.IndexFunc(r.Chart.Files, func(file *common.File) bool { return file.Name == memoFile }); at >= 0 {
			var left memo
			if json.Unmarshal(r.Chart.Files[at].Data, &left) == nil && left.Revision > 0 {
				m, encrypted = left, slices.Concat(encrypted, left.Decrypted)
			}
		}
		// A value stays a secret when Helm is given it again.
		encrypted = slices.Compact(slices.Sorted(slices.Values(encrypted)))
		m.Decrypted = decrypted.Within(r.Config, encrypted)
		r.memo, known[r.Version] = m, m
	}
}
