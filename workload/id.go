package workload

import (
	"fmt"
	"strings"
)

// ID names a workload. As text, and in JSON, it is "namespace:kind/name".
type ID struct {
	Namespace string
	// Kind is in lower case, such as "deployment".
	Kind string
	Name string
}

// ParseID reads "namespace:kind/name". Without "namespace:", the ID stands for the client's namespace.
func ParseID(text string) (ID, error) {
	place, name, _ := strings.Cut(text, "/")
	namespace, kind, hasNamespace := strings.Cut(place, ":")
	if !hasNamespace {
		namespace, kind = "", place
	}
	if kind == "" || name == "" || (hasNamespace && namespace == "") || strings.Contains(kind, ":") || strings.Contains(name, "/") {
		return ID{}, fmt.Errorf("%q is not a workload ID: want namespace:kind/name", text)
	}
	return ID{Namespace: namespace, Kind: strings.ToLower(kind), Name: name}, nil
}

// String returns the ID as [ParseID] reads it.
func (id ID) String() string {
	if id.Namespace == "" {
		return id.Kind + "/" + id.Name
	}
	return id.Namespace + ":" + id.Kind + "/" + id.Name
}

// MarshalText implements [encoding.TextMarshaler].
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *ID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseID(string(text))
	return err
}
