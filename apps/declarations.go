package apps

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

// declaration is a source or an AppProject. In a walk it may also be a ConfigMap or a Secret.
type declaration struct {
	ID
	source manifest.Source
	// owner declares it. The Secrets that it names are read with the owner's account.
	owner   ID
	account Account
	// restricted says that the owner may not use the caller's logins.
	restricted bool
	spec       []byte
	secrets    secrets

	data map[string][]byte
	// encrypted is set for a Secret whose key was not at hand.
	encrypted bool
}

// declarationsIn returns the declaration that an object is; or, for an ArtifactGenerator, one for each of its artifacts.
func (x *expanding) declarationsIn(o manifest.Object) (all []*declaration) {
	add := func(id ID, fields any) {
		text, _ := json.Marshal(fields) // They were read from JSON.
		all = append(all, &declaration{
			ID: id, source: o.Source, owner: x.Application.ID, account: x.Application.Account, restricted: x.restricted(), spec: text, secrets: x.secretsIn(o),
		})
	}
	id := x.idOf(o)
	if id.Kind != kindGenerator {
		add(id, o.Object["spec"])
		return all
	}
	for _, artifact := range nested.At[[]any](o.Object, "spec", "artifacts") {
		fields, _ := artifact.(map[string]any)
		alone := maps.Clone(nested.Map(o.Object, "spec"))
		alone["artifacts"] = []any{artifact}
		add(ID{kindArtifact, id.Namespace, nested.Text(fields, "name")}, alone)
	}
	return all
}

// Declarations holds the sources and AppProjects of many applications. Its zero value is ready, and safe for concurrent use.
type Declarations struct {
	mu      sync.RWMutex
	byOwner map[ID][]*declaration
	byID    map[ID]*rivals
}

// rivals are the declarations of one object by several applications.
type rivals struct {
	byOwner map[ID]*declaration
	chosen  *declaration
}

// precedence prefers what was declared with the caller's own rights, and does not depend on which came first.
func precedence(a, b *declaration) int {
	return cmp.Or(cmp.Compare(a.account.User(), b.account.User()), a.owner.compare(b.owner))
}

// Set replaces what an application declares by what its expansion does, or by nothing if that is nil. It returns the objects that
// have changed by that: an application whose [Reads] has one of them must be expanded again.
func (d *Declarations) Set(owner ID, expansion *Expansion) (changed []ID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byID == nil {
		d.byOwner, d.byID = map[ID][]*declaration{}, map[ID]*rivals{}
	}
	var now []*declaration
	if expansion != nil {
		now = expansion.declared
	}
	before := map[ID]*declaration{}
	for _, old := range d.byOwner[owner] {
		before[old.ID] = d.byID[old.ID].chosen
		delete(d.byID[old.ID].byOwner, owner)
	}
	if delete(d.byOwner, owner); len(now) > 0 {
		d.byOwner[owner] = now
	}
	for _, next := range now {
		if d.byID[next.ID] == nil {
			d.byID[next.ID] = &rivals{byOwner: map[ID]*declaration{}}
		}
		before[next.ID], d.byID[next.ID].byOwner[owner] = d.byID[next.ID].chosen, next
	}
	for id, old := range before {
		r := d.byID[id]
		switch next := r.byOwner[owner]; {
		case len(r.byOwner) == 0:
			r.chosen = nil
			delete(d.byID, id)
		case old == nil || old.owner == owner:
			r.chosen = slices.MinFunc(slices.Collect(maps.Values(r.byOwner)), precedence)
		case next != nil && precedence(next, old) < 0:
			r.chosen = next
		}
		if old == nil || r.chosen == nil || old.account != r.chosen.account || !slices.Equal(old.spec, r.chosen.spec) {
			changed = append(changed, id)
		}
	}
	slices.SortFunc(changed, ID.compare)
	return changed
}

func (d *Declarations) get(id ID) *declaration {
	if d == nil {
		return nil
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	if r := d.byID[id]; r != nil {
		return r.chosen
	}
	return nil
}
