package chart

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/document"
)

// Helm's parser decides what a file means. Its errors may quote a value and often name the wrong line, so ours explains them.

func partsOf(data []byte) ([]document.Part, error) {
	text, err := document.Decode(data)
	if err != nil {
		return nil, err
	}
	return document.Split(text, false, new(document.Budget))
}

// syntaxError returns what is wrong with the YAML of a file, or nil.
func syntaxError(source manifest.Source, data []byte) error {
	parts, err := partsOf(data)
	for i := 0; i < len(parts) && err == nil; i++ {
		// Ours would also object to what Helm accepts, such as a repeated key.
		if _, refusal := yaml.YAMLToJSON([]byte(parts[i].Text)); refusal != nil {
			_, err = parts[i].Parse(new(document.Budget))
		}
	}
	return errorInText(source, err)
}

// errorInText places an error of package document in a file. It returns nil for nil.
func errorInText(source manifest.Source, err error) error {
	if inText, ok := errors.AsType[*document.Error](err); ok {
		source.Line, err = inText.Line, inText.Err
	}
	if err == nil {
		return nil
	}
	return errorAt(source, err)
}

// shapeError says which key of a file holds the wrong sort of value.
func shapeError(err error) error {
	misfit, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return errors.New("Helm cannot read this file") //nolint:staticcheck // Helm is a name.
	case misfit.Field == "":
		return errors.New("the file must be a map of keys to values")
	}
	want := map[reflect.Kind]string{reflect.String: "text", reflect.Bool: "true or false", reflect.Slice: "a list"}[misfit.Type.Kind()]
	if want == "" {
		want = "a map"
	}
	return fmt.Errorf("%s must be %s", misfit.Field, want)
}

// lineOf returns the line of a key in a file's first document, or 0.
func lineOf(data []byte, path ...string) int {
	parts, err := partsOf(data)
	if err != nil || len(parts) == 0 {
		return 0
	}
	return document.NewLocator(parts[0]).Line(0, path)
}
