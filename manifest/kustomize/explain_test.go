package kustomize

import (
	"errors"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/secrettest"
	"github.com/thole-dev/thole/manifest"
)

// readerOf returns a reader that works within the test's process, which is quicker than a child.
func readerOf(texts map[string]string) *reader {
	fsys := fstest.MapFS{}
	for name, text := range texts {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return newReader(job{Dir: mountPoint, Shown: ".", Confined: true}, (&fileServer{fs: fsys}).answer)
}

// builtHere is a kustomization that is built within the test's process.
type builtHere map[string]string

func (b builtHere) load() ([]manifest.Object, error) {
	r := readerOf(b)
	docs, err := r.build()
	if err != nil {
		return nil, r.explain(err)
	}
	texts := make([][]byte, len(docs))
	for i, doc := range docs {
		texts[i] = []byte(doc.JSON)
	}
	return manifest.Load(texts)
}

func TestNoErrorQuotesWhatFeedsASecret(t *testing.T) {
	if objects, err := builtHere(secrettest.Files()).load(); err != nil || len(objects) != 5 {
		t.Fatalf("the sound input gives %d objects, error %v", len(objects), err)
	}
	testkit.Slow(t)
	seeds := uint64(testkit.Size(t, "THOLE_SLIPS", 600))
	var refused, unexplained uint64
	for seed := range seeds {
		files := secrettest.Broken(seed)
		_, err := builtHere(files).load()
		if err != nil {
			refused++
			if strings.Contains(err.Error(), "may quote a Secret") {
				unexplained++
			}
		}
		for _, name := range secrettest.Manifests {
			_, plainErr := manifest.Load([]byte(files[name]))
			err = errors.Join(err, plainErr)
		}
		if err != nil && secrettest.Leaks(err.Error()) {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
	t.Logf("of %d inputs, %d were refused, %d of them without a cause", seeds, refused, unexplained)
	if refused < seeds/2 || unexplained > refused/20 {
		t.Error("at least half must be refused, and nineteen in twenty of those with a cause")
	}
}
