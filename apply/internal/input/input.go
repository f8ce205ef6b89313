// Package input is the first step of an apply. It checks the caller's objects, finds
// the kind of each, and puts them in order. It sends no request but for the server's kinds.
package input

import (
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/internal/wire/discovery"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

// Errors that package apply documents.
var (
	ErrDuplicate      = errors.New("duplicate object")
	ErrCycle          = errors.New("dependency cycle")
	ErrOtherNamespace = errors.New("its namespace is not the one that was asked for")
)

// Faults lists what is wrong with the input's objects.
type Faults []error

func (f Faults) Error() string { return errors.Join(f...).Error() }

func (f Faults) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(f), func(err error) bool { return err == nil })
}

func (f Faults) orNil() error {
	if errors.Join(f...) == nil {
		return nil
	}
	return f
}

// Settings is what the caller asked for, with defaults filled in. The names are those of apply.Options.
type Settings struct {
	Namespace, Manager string
	// OnlyNamespace refuses an object that names another namespace.
	OnlyNamespace, CreateNamespace bool
	// Set is nil outside a set. Dissolve deletes its record after its last member.
	Set                                  *set.Ref
	Prune, Dissolve, AllowDataLoss, Wait bool
	Delete                               []Deletion
	// Defined lists kinds whose CRDs the caller has, so that it is no error to delete objects of these after the CRD.
	Defined []schema.GroupKind
	// Approved limits deleting and recreating to these objects. Nil sets no limit.
	Approved map[types.UID]bool
	Owner    metav1.Object

	ForceMembers, ForceAll bool
	TakeOver               []string
	// RerunFailed recreates a Job or Pod that has failed, though its manifest is the same.
	RerunFailed bool
	YieldTo     func(*unstructured.Unstructured) []string
	Yield       func(*unstructured.Unstructured) []string
	Recreate    func(*unstructured.Unstructured) (onChange, always bool)
	Ignore      func(object.ID, metav1.Object) bool
	Verify      func(object.ID, metav1.Object) bool
	Keep        func(object.ID) bool
	MoveFrom    func(id object.ID, set string) bool

	// RunID is new in each run, but for that of a saved plan. TryID always is.
	RunID, TryID string
	Source       Source
	// Test makes the run one of test hooks.
	Test, SkipHooks, AlwaysHooks, PlainHooks, WaitForWaves, WaitIfNew, Repair, Partial bool
	// HistoryLimit is how many revisions to keep. NeedsHistory makes it an error if one cannot be stored.
	HistoryLimit int
	NeedsHistory bool
	// LimitGiven is set if the caller has named the limit. Then it holds for an unchanged input too.
	LimitGiven bool
	// Carried holds the objects that a stored revision has from an earlier one, as its own run did not prune them.
	Carried map[object.ID]bool
	// RollbackTo is the revision whose objects the input has, in a rollback. EndsHold is set if the source has moved on since one.
	RollbackTo int
	EndsHold   bool
	// HooksOf is the revision whose hooks a deletion of the set runs.
	HooksOf int
	// Spared lists the members that a rollback does not prune, as no revision since has created them.
	// With SpareAll, it prunes only those in Undone.
	Spared   []object.ID
	SpareAll bool
	Undone   map[object.ID]bool
	// FailedHooks lists those of the run that a rollback undoes. It does not prune them.
	FailedHooks []object.ID
	// Saved is set for the run of a saved plan. Outside a set, SavedEvent is the one that was reviewed.
	Saved      bool
	SavedEvent Event
}

// Source is where an input has come from.
type Source struct {
	set.Origin
	Values   map[string]any
	Detail   []byte
	Outdates int
}

// Input is what a run is to bring about. Nothing changes it once it is read.
type Input struct {
	Settings
	// Objects is in the order of applying. Hooks are neither in it nor in ByID, and may have the name of another object.
	Objects, Hooks []*Object
	ByID           map[object.ID]*Object
	// Digest identifies the input of a set, but for secret values. SecretDigests does that for those, by namespace.
	Digest        string
	SecretDigests map[string]string
	// Deletions holds each object of Settings.Delete once, unless it is among the Objects.
	Deletions []Deletion
	// DigestKey is the manager's annotation, and SetID the value of the member label.
	DigestKey, SetID string
	OwnerReference   *metav1.OwnerReference
}

// Object is one object of the input.
type Object struct {
	object.Address
	Source manifest.Source
	// Manifest is what to apply, before marks and yielding. It shares values with the caller's object.
	Manifest map[string]any
	Digest   string
	Yields   []fields.Path
	YieldsTo []string // field managers
	// CRD is set if a CRD of the input defines the kind.
	CRD *crd.Version
	// Served is the version in which the object can be read now, if there is one.
	Served *discovery.Kind
	Needs  []Need
	Stage  builtin.Stage
	// Hook is nil for an ordinary object.
	Hook *Hook
	// Wave is also a Helm hook's weight. AwaitsWave is set if it comes from thole's own annotation.
	Wave       int
	AwaitsWave bool

	RecreateOnChange, RecreateAlways bool
	// Autoscaled is set if an autoscaler of the input scales the object.
	Autoscaled bool
	// Implied marks the Namespace of Settings.CreateNamespace. It is only ever created, and joins no set.
	Implied bool
	// Kept marks an object that is applied as if outside a set.
	Kept bool
}

// Carries reports whether a stored revision has the object from an earlier one. A hook that shares its name with a member is its own.
func (in *Input) Carries(o *Object) bool {
	return in.Carried[o.ID] && (o.Hook == nil || in.ByID[o.ID] == nil)
}

// SetOf returns the set that the object is to join, or nil.
func (s *Settings) SetOf(o *Object) *set.Ref {
	if o.Kept || o.Implied {
		return nil
	}
	return s.Set
}

// Deletion is an object that the caller has named for deleting. Its Kind is zero if the kind is no longer served.
type Deletion struct {
	object.Address
	Source manifest.Source
	// Member is set for one that is only to be pruned, as if it were a member.
	Member bool
}

// Metadata gives the manifest's labels and annotations.
func (o *Object) Metadata() metav1.Object { return &unstructured.Unstructured{Object: o.Manifest} }

// Fail names the object in an error. It returns nil for nil.
func (o *Object) Fail(err error) error { return object.Fail(o.ID, o.Source, err) }

// JobKey is the key under which a set remembers a Job that deletes itself. It is empty for other objects.
func (o *Object) JobKey() string {
	if !o.Is(builtin.Job) || o.Hook != nil || nested.At[any](o.Manifest, "spec", "ttlSecondsAfterFinished") == nil {
		return ""
	}
	return o.ID.Namespace + "/" + o.ID.Name
}

// Approves reports whether the run may delete the object with this UID.
func (s *Settings) Approves(uid types.UID) bool { return s.Approved == nil || s.Approved[uid] }

// HoldsRecord reports whether the object is the Namespace of the set's record.
func (s *Settings) HoldsRecord(id object.ID) bool {
	return s.Set != nil && id == object.Namespace(s.Set.Namespace)
}

// MayOwn is the garbage collector's rule: it deletes an object whose owner is in another namespace.
func (s *Settings) MayOwn(namespace string) bool {
	return s.Owner != nil && (s.Owner.GetNamespace() == "" || s.Owner.GetNamespace() == namespace)
}
