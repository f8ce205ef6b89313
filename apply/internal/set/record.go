// Package set reads and writes the ConfigMap that stands for a set, and holds
// the lease on it. The format is described in docs/sets.md, and every
// later version must be able to read it.
package set

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/builtin"
)

const (
	namePrefix           = "thole-set-"
	idLabel              = "applyset.kubernetes.io/id"
	toolingAnnotation    = "applyset.kubernetes.io/tooling"
	kindsAnnotation      = "applyset.kubernetes.io/contains-group-kinds"
	namespacesAnnotation = "applyset.kubernetes.io/additional-namespaces"
	leaseAnnotation      = "thole.dev/lease"
	adoptedAnnotation    = "thole.dev/adopted"
	verifiedKey          = "verified"
	jobsKey              = "jobs"
	statusKey            = "status"
	// tooling carries the version of the format, not of the program.
	tooling = "thole/v1"
	// seal ends the key of the jobs in a record with revisions. The first release encodes that key anew with each write, and so breaks it.
	seal = "\n"
)

// Ref names a set.
type Ref struct {
	Namespace, Name string
	// Parent is the resource, if any, that stood before the name, as in kubectl's "configmap/app".
	Parent string
}

// String returns the value of [marked.MemberAnnotation].
func (r Ref) String() string { return r.Namespace + "/" + r.Name }

// ObjectName returns the name of the set's ConfigMap.
func (r Ref) ObjectName() string { return namePrefix + r.Name }

// ID returns the value of [marked.MemberLabel], as the ApplySet convention derives it.
func (r Ref) ID() string {
	sum := sha256.Sum256([]byte(r.ObjectName() + "." + r.Namespace + ".ConfigMap."))
	return "applyset-" + base64.RawURLEncoding.EncodeToString(sum[:]) + "-v1"
}

// Parse reads a set's name, in which kubectl's RESOURCE/NAME stands for NAME.
func Parse(namespace, text string) (Ref, error) {
	r := Ref{Namespace: namespace, Name: text}
	if parent, name, found := strings.Cut(text, "/"); found && parent != "" {
		r.Parent, r.Name = parent, name
	}
	if len(validation.IsDNS1123Subdomain(r.Name)) > 0 || len(r.ObjectName()) > validation.DNS1123SubdomainMaxLength {
		return r, fmt.Errorf("%q cannot name a set: use at most %d lower-case letters, digits, '-' and '.', starting and ending with a letter or digit",
			text, validation.DNS1123SubdomainMaxLength-len(namePrefix))
	}
	return r, nil
}

// Record returns the identity of the set's ConfigMap.
func (r Ref) Record() object.ID { return object.IDOf(builtin.ConfigMap, r.Namespace, r.ObjectName()) }

// Scope is where members may be: objects of any of the kinds, in any of the namespaces.
type Scope struct {
	Kinds sets.Set[schema.GroupKind]
	// Namespaces includes the record's own.
	Namespaces sets.Set[string]
}

// NewScope returns the scope of an empty set.
func NewScope(ref Ref) Scope {
	return Scope{Kinds: sets.New[schema.GroupKind](), Namespaces: sets.New(ref.Namespace)}
}

// Add widens the scope to an object. Its namespace is empty if it has none.
func (s Scope) Add(kind schema.GroupKind, namespace string) {
	s.Kinds.Insert(kind)
	if namespace != "" {
		s.Namespaces.Insert(namespace)
	}
}

// Union returns a scope that covers both.
func (s Scope) Union(other Scope) Scope {
	return Scope{Kinds: s.Kinds.Union(other.Kinds), Namespaces: s.Namespaces.Union(other.Namespaces)}
}

// Equal reports whether the scopes are the same.
func (s Scope) Equal(other Scope) bool {
	return s.Kinds.Equal(other.Kinds) && s.Namespaces.Equal(other.Namespaces)
}

// SortedKinds returns the kinds in the order in which they are stored.
func (s Scope) SortedKinds() []schema.GroupKind {
	return slices.SortedFunc(maps.Keys(s.Kinds), func(a, b schema.GroupKind) int { return strings.Compare(a.String(), b.String()) })
}

// Job is what is remembered of a Job that deletes itself.
type Job struct {
	Digest string    `json:"digest"`
	UID    types.UID `json:"uid"`
	// Completed or Failed is set if a run saw it end.
	Completed bool `json:"completed,omitempty"`
	Failed    bool `json:"failed,omitempty"`
}

// Holder is the run that has the lease.
type Holder struct {
	Name    string    `json:"holder"`
	Renewed time.Time `json:"renewed"`
	Seconds float64   `json:"seconds"`
}

// Record is a set's stored state.
type Record struct {
	Ref   Ref
	Scope Scope
	// Jobs is keyed by "namespace/name".
	Jobs   map[string]Job
	Status string
	// Verified holds a [Version] for each member that was found to have all of its manifest.
	Verified sets.Set[uint64]
	// Adopted is the ID of a kubectl ApplySet whose members count as this set's.
	Adopted string
	History History
	// Bypassed is set if the first release, which makes no revisions, has written a record that has some. See [seal].
	Bypassed bool
	// Holder is nil while no run has the lease.
	Holder *Holder
	// Owner, if set, is added to the ConfigMap's owners.
	Owner *metav1.OwnerReference

	// stored carries the version that was read, and what others have added.
	stored *corev1.ConfigMap
}

// New returns the record of a set that is not stored yet.
func New(ref Ref) *Record { return &Record{Ref: ref, Scope: NewScope(ref), Jobs: map[string]Job{}} }

// Exists reports whether the record came from the server.
func (r *Record) Exists() bool { return r.stored != nil }

// UID is that of the record's ConfigMap, which must exist.
func (r *Record) UID() types.UID { return r.stored.UID }

// Created is when the record's ConfigMap was, which must exist.
func (r *Record) Created() time.Time { return r.stored.CreationTimestamp.Time }

// Decode reads a record. It refuses a ConfigMap that is not this set's, or that
// a later version of the format has written.
func Decode(ref Ref, stored *corev1.ConfigMap) (*Record, error) {
	where := fmt.Sprintf("configmap/%s in %s", ref.ObjectName(), ref.Namespace)
	tool := stored.Annotations[toolingAnnotation]
	switch {
	case tool == tooling || strings.HasPrefix(tool, tooling+"."):
	case strings.HasPrefix(tool, "thole/"):
		return nil, fmt.Errorf("%s is in the format %s, and this version reads %s: upgrade thole", where, tool, tooling)
	default:
		return nil, fmt.Errorf("%s exists, and is not the record of a thole set (%s is %q): choose another name for the set", where, toolingAnnotation, tool)
	}
	if id := stored.Labels[idLabel]; id != ref.ID() {
		return nil, fmt.Errorf("%s has the label %s=%q in place of %q: it was edited, or copied from another set", where, idLabel, id, ref.ID())
	}
	r := New(ref)
	r.stored, r.Status, r.Adopted = stored, stored.Data[statusKey], stored.Annotations[adoptedAnnotation]
	r.Verified = decodeVersions(stored.BinaryData[verifiedKey])
	r.Scope.read(stored.Annotations)
	var err error
	if r.History, err = decodeHistory(stored.Data[historyKey]); err != nil {
		return nil, fmt.Errorf("%s: %w", where, err)
	}
	r.Bypassed = len(r.History.Revisions) > 0 && !strings.HasSuffix(stored.Data[jobsKey], seal)
	if text := stored.Annotations[leaseAnnotation]; text != "" {
		if err := json.Unmarshal([]byte(text), &r.Holder); err != nil {
			return nil, fmt.Errorf("%s: the annotation %s cannot be read; remove it if no run is under way: %w", where, leaseAnnotation, err)
		}
	}
	if text := stored.Data[jobsKey]; text != "" {
		var jobs map[string]Job
		if err := json.Unmarshal([]byte(text), &jobs); err != nil {
			return nil, fmt.Errorf("%s: the key %s cannot be read; removing it runs the set's finished Jobs again: %w", where, jobsKey, err)
		}
		maps.Copy(r.Jobs, jobs)
	}
	return r, nil
}

// RecordSelector selects the records of sets, and the parents of other tools' ApplySets.
const RecordSelector = idLabel

// DecodeAny is Decode for whichever set the ConfigMap is the record of. It returns nil for one that is no record.
func DecodeAny(stored *corev1.ConfigMap) (*Record, error) {
	name, ours := strings.CutPrefix(stored.Name, namePrefix)
	if !ours || !strings.HasPrefix(stored.Annotations[toolingAnnotation], "thole/") {
		return nil, nil //nolint:nilnil // It is another tool's.
	}
	return Decode(Ref{Namespace: stored.Namespace, Name: name}, stored)
}

// read widens the scope by what the annotations of an ApplySet's parent list.
func (s Scope) read(annotations map[string]string) {
	for _, kind := range split(annotations[kindsAnnotation]) {
		s.Kinds.Insert(schema.ParseGroupKind(kind))
	}
	s.Namespaces.Insert(split(annotations[namespacesAnnotation])...)
}

func split(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

// Encode returns the ConfigMap to store.
func (r *Record) Encode() *corev1.ConfigMap {
	out := &corev1.ConfigMap{}
	if r.stored != nil {
		out = r.stored.DeepCopy()
	}
	out.APIVersion, out.Kind, out.Name, out.Namespace = "v1", "ConfigMap", r.Ref.ObjectName(), r.Ref.Namespace
	out.ManagedFields = nil
	metav1.SetMetaDataLabel(&out.ObjectMeta, idLabel, r.Ref.ID())
	if r.stored == nil {
		metav1.SetMetaDataAnnotation(&out.ObjectMeta, toolingAnnotation, tooling)
	}
	var kinds []string
	for _, kind := range r.Scope.SortedKinds() {
		kinds = append(kinds, kind.String())
	}
	out.Annotations[kindsAnnotation] = strings.Join(kinds, ",")
	put(&out.Annotations, namespacesAnnotation, strings.Join(sets.List(r.Scope.Namespaces.Clone().Delete(r.Ref.Namespace)), ","))
	put(&out.Annotations, leaseAnnotation, jsonIf(r.Holder != nil, r.Holder))
	put(&out.Annotations, adoptedAnnotation, r.Adopted)
	put(&out.Data, historyKey, r.History.encode())
	put(&out.BinaryData, verifiedKey, encodeVersions(r.Verified))
	jobs := jsonIf(len(r.Jobs) > 0, r.Jobs)
	if len(r.History.Revisions) > 0 && !r.Bypassed {
		jobs = cmp.Or(jobs, "{}") + seal
	}
	put(&out.Data, jobsKey, jobs)
	put(&out.Data, statusKey, r.Status)
	if r.Owner != nil && len(out.OwnerReferences) == 0 {
		out.OwnerReferences = []metav1.OwnerReference{*r.Owner}
	}
	return out
}

// put sets a key, or removes it if the value is empty.
func put[V string | []byte](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	if (*m)[key] = value; len(value) == 0 {
		delete(*m, key)
	}
}

func jsonIf[T *Holder | map[string]Job | History](present bool, value T) string {
	if !present {
		return ""
	}
	text, _ := json.Marshal(value) // these types always encode
	return string(text)
}

// Clone returns a copy that may be changed.
func (r *Record) Clone() *Record {
	out := *r
	out.Scope, out.Jobs, out.History = r.Scope.Union(Scope{}), maps.Clone(r.Jobs), r.History.clone()
	return &out
}
