// Package planfile reads and writes a saved plan. The format is described
// in docs/releases.md, and every later version must be able to read it.
package planfile

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"filippo.io/age"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/thole-dev/thole/apply/internal/history"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/plan"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/manifest"
)

const (
	formatPrefix = "thole.dev/plan/"
	format       = formatPrefix + "v1"
	// mostBytes is the largest file that is read.
	mostBytes = 512 << 20
	// workFactor makes scrypt take 64 MiB. A file may ask for four times that.
	workFactor = 16
)

// ErrPassphrase means that a plan needs a passphrase, and has got none or the wrong one.
var ErrPassphrase = errors.New("the plan has secret values, and needs its passphrase")

// File is a plan. All but its Run may be shown to a reviewer.
type File struct {
	Format  string    `json:"format"`
	Time    time.Time `json:"time"`
	Changes []Change  `json:"changes"`
	// One of these holds the [Run]: as JSON, or as JSON that age has encrypted.
	Run       json.RawMessage `json:"run,omitempty"`
	Encrypted []byte          `json:"encrypted,omitempty"`
	// Checksum is of the file without it.
	Checksum string `json:"checksum,omitempty"`
}

// Change is one object as the diff shows it.
type Change struct {
	object.ID
	APIVersion string          `json:"apiVersion,omitempty"`
	UID        types.UID       `json:"uid,omitempty"`
	Source     manifest.Source `json:"source,omitzero"`
	Action     plan.Action     `json:"action"`
	Hook       string          `json:"hook,omitempty"`
	OnFailure  bool            `json:"onFailure,omitempty"`
	Note       string          `json:"note,omitempty"`
	HoldsData  bool            `json:"holdsData,omitempty"`
	Local      bool            `json:"computedLocally,omitempty"`
	Before     map[string]any  `json:"before,omitempty"`
	After      map[string]any  `json:"after,omitempty"`
}

// Run is what it takes to carry the plan out.
type Run struct {
	// ID becomes that of the revision. Follows is that of the set's newest when the plan was made.
	ID       string          `json:"id"`
	Follows  string          `json:"follows,omitempty"`
	Event    input.Event     `json:"event,omitempty"` // install or upgrade, outside a set
	Cluster  Cluster         `json:"cluster"`
	Options  Options         `json:"options"`
	Input    history.Content `json:"input"`
	Reviewed []plan.Reviewed `json:"reviewed"`
}

// Cluster identifies a cluster: by the UID of kube-system if that can be read, and otherwise by its address.
type Cluster struct {
	Server string    `json:"server"`
	UID    types.UID `json:"uid,omitempty"`
}

// Same reports whether the two are one cluster, as far as can be told.
func (c Cluster) Same(other Cluster) bool {
	if c.UID != "" && other.UID != "" {
		return c.UID == other.UID
	}
	return c.Server == other.Server
}

// Options are those that decide what a run does. The names are those of apply.Options.
type Options struct {
	Namespace         string      `json:"namespace"`
	CreateNamespace   bool        `json:"createNamespace,omitempty"`
	Set               string      `json:"set,omitempty"`
	Prune             bool        `json:"prune,omitempty"`
	AllowDataLoss     bool        `json:"allowDataLoss,omitempty"`
	Delete            []object.ID `json:"delete,omitempty"`
	Force             int         `json:"force,omitempty"`
	TakeOver          []string    `json:"takeOver,omitempty"`
	Recreate          int         `json:"recreate,omitempty"`
	Verify            bool        `json:"verify,omitempty"`
	Wait              bool        `json:"wait,omitempty"`
	Hooks             int         `json:"hooks,omitempty"`
	History           int         `json:"history"`
	RollbackOnFailure bool        `json:"rollbackOnFailure,omitempty"`
	RollbackTo        int         `json:"rollbackTo,omitempty"`
	Source            set.Origin  `json:"source,omitzero"`
}

// Write writes a plan. With a passphrase, the run is encrypted.
func Write(w io.Writer, changes []Change, run *Run, passphrase string) (err error) {
	f := &File{Format: format, Time: time.Now().UTC().Truncate(time.Second), Changes: changes}
	if f.Run, err = json.Marshal(run); err != nil {
		return err
	}
	if passphrase != "" {
		if f.Encrypted, err = encrypt(f.Run, passphrase); err != nil {
			return err
		}
		f.Run = nil
	}
	text, err := json.Marshal(f)
	if err == nil {
		f.Checksum, err = checksum(text)
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(f)
}

// checksum does not depend on the file's spacing, nor on the order of its keys.
func checksum(file []byte) (string, error) {
	var fields map[string]any
	if err := json.Unmarshal(file, &fields); err != nil {
		return "", err
	}
	delete(fields, "checksum")
	text, err := json.Marshal(fields)
	return fmt.Sprintf("%x", sha256.Sum256(text)), err
}

func encrypt(plain []byte, passphrase string) ([]byte, error) {
	recipient, err := age.NewScryptRecipient(passphrase)
	if err != nil {
		return nil, err
	}
	recipient.SetWorkFactor(workFactor)
	var out bytes.Buffer
	w, err := age.Encrypt(&out, recipient)
	if err != nil {
		return nil, err
	}
	_, _ = w.Write(plain) // Close reports it.
	err = w.Close()
	return out.Bytes(), err
}

// Read reads a plan, and checks that it is whole.
func Read(r io.Reader) (*File, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), mostBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > mostBytes {
		return nil, fmt.Errorf("a plan has at most %d MiB", mostBytes>>20)
	}
	f := &File{}
	err = kjson.Unmarshal(text, f)
	switch {
	case f.Format != format && strings.HasPrefix(f.Format, formatPrefix):
		return nil, fmt.Errorf("the plan is in the format %s, and this version reads %s: upgrade thole", f.Format, format)
	case f.Format != format && !bytes.Contains(text[:min(len(text), 100)], []byte(formatPrefix)):
		return nil, errors.New("this is not a saved plan: it does not begin with its format, in JSON and UTF-8")
	case err != nil:
		return nil, fmt.Errorf("the plan is damaged: %w", err)
	}
	if sum, err := checksum(text); err != nil || sum != f.Checksum {
		return nil, errors.New("the plan has been changed since it was saved: its checksum does not match")
	}
	return f, nil
}

// Open returns what it takes to carry the plan out.
func (f *File) Open(passphrase string) (*Run, error) {
	text := []byte(f.Run)
	if f.Encrypted != nil {
		if passphrase == "" {
			return nil, ErrPassphrase
		}
		identity, err := age.NewScryptIdentity(passphrase)
		if err != nil {
			return nil, err
		}
		identity.SetMaxWorkFactor(workFactor + 2)
		plain, err := age.Decrypt(bytes.NewReader(f.Encrypted), identity)
		if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
			return nil, fmt.Errorf("%w, which is not the one given", ErrPassphrase)
		} else if err == nil {
			text, err = io.ReadAll(plain)
		}
		if err != nil {
			return nil, fmt.Errorf("the plan is damaged: %w", err)
		}
	}
	run := &Run{}
	if kjson.Unmarshal(text, run) != nil || run.ID == "" {
		return nil, errors.New("the plan is damaged: its run cannot be read") // The library's message may quote a value.
	}
	return run, nil
}
