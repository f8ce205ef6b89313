package manifest

import (
	"context"

	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// Renderer is an input that makes its objects from other files, as a kustomization does.
// What it makes is checked like any other input, and counts towards the same limits.
type Renderer interface {
	Render(ctx context.Context) (Rendering, error)
}

// Rendering is what a [Renderer] has made.
type Rendering struct {
	Documents []Rendered
	// Empty names the files that should have given objects or values, and had nothing in them. See [EmptyInputs].
	Empty []string
	// Decrypted has the secret values that the documents were made from. See [NoteDecrypted].
	Decrypted []string
}

// Rendered is the JSON of one object, and the place that it began in.
type Rendered struct {
	Source Source
	JSON   string
}

func (l *loading) addRendered(ctx context.Context, renderer Renderer) error {
	rendering, err := renderer.Render(ctx)
	if err != nil {
		return err
	}
	for _, name := range rendering.Empty {
		l.noteEmpty(name)
	}
	secrets := decrypted.NewSearch(rendering.Decrypted)
	for _, doc := range rendering.Documents {
		if err := l.budget.SpendBytes(len(doc.JSON)); err != nil {
			return &Error{Source: doc.Source, Err: err}
		}
		part := document.Part{Text: doc.JSON, Line: 1}
		l.files = append(l.files, &file{name: doc.Source.File, pieces: []piece{{part: part, origin: &doc.Source, secrets: &secrets}}})
	}
	return nil
}
