package fields

// Verdict is what a manager's entry says about a manifest that it once applied.
// Later verdicts outweigh earlier ones.
type Verdict int

const (
	// Held means that no other writer has changed a field of the manifest.
	Held Verdict = iota
	// Doubt means that the entry looks the same whether or not one has.
	Doubt
	// Lost means that a field has left the entry.
	Lost
)

// Prove reports whether the entry still holds every field of the manifest. A
// writer that changes or removes a field takes it out of every other entry, so
// the values need not be seen.
//
// A leaf in place of a filled map or list is either atomic, or what remained
// when its last field was taken. Whole says if the schema rules out the latter.
// Status is left out unless withStatus is set.
func Prove(manifest map[string]any, entry Tree, withStatus bool, whole func(Location) bool) Verdict {
	p := prover{whole: whole, at: make(Location, 0, 16)}
	for key, value := range manifest {
		switch key {
		case "apiVersion", "kind":
		case "metadata":
			metadata, _ := value.(map[string]any)
			p.at = append(p.at[:0], Step{key, -1})
			for name, value := range metadata {
				if name != "name" && name != "namespace" {
					p.field(name, value, entry.Field(key))
				}
			}
		default:
			if key != "status" || withStatus {
				p.at = p.at[:0]
				p.field(key, value, entry)
			}
		}
	}
	return p.verdict
}

type prover struct {
	whole   func(Location) bool
	at      Location
	verdict Verdict
}

func (p *prover) find(v Verdict) { p.verdict = max(p.verdict, v) }

func (p *prover) field(name string, value any, parent Tree) {
	p.at = append(p.at, Step{name, -1})
	p.value(value, parent["f:"+name])
	p.at = p.at[:len(p.at)-1]
}

func (p *prover) value(value any, node Tree) {
	list, isList := value.([]any)
	m, _ := value.(map[string]any)
	switch {
	case p.verdict == Lost:
	case isList && len(list) == 0:
		// An empty keyed list leaves no trace in the entry.
		p.find(Doubt)
	case node == nil && onlyEmptyLists(m):
		p.find(Doubt)
	case node == nil:
		p.find(Lost)
	case len(list) == 0 && len(m) == 0:
	case node.leaf():
		// An item that is not atomic holds its key for as long as it exists.
		if p.at[len(p.at)-1].Index < 0 && !p.whole(p.at) {
			p.find(Doubt)
		}
	case isList:
		for i, key := range node.itemKeys(list) {
			p.at = append(p.at, Step{Index: i})
			p.value(list[i], node[key])
			p.at = p.at[:len(p.at)-1]
		}
	default:
		for name, child := range m {
			p.field(name, child, node)
		}
	}
}

func onlyEmptyLists(m map[string]any) bool {
	for _, value := range m {
		list, isList := value.([]any)
		inner, _ := value.(map[string]any)
		if (!isList || len(list) > 0) && !onlyEmptyLists(inner) {
			return false
		}
	}
	return len(m) > 0
}
