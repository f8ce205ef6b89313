package chart

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/strvals"

	"github.com/thole-dev/thole/internal/wire/download"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/document"
	"github.com/thole-dev/thole/manifest/internal/encrypted"
)

// Values are the ways in which Helm's command takes values. Each field overrides those before it, and each element too.
type Values struct {
	// Base is not changed.
	Base map[string]any
	// Files are paths, http or https URLs, or "-" for Stdin.
	Files []string
	// JSON holds KEY=JSON, or whole JSON objects, as for Helm's --set-json.
	JSON []string
	// Set holds KEY=VALUE,… as for Helm's --set.
	Set []string
	// Strings is like Set, but every value is text.
	Strings []string
	// FromFiles holds KEY=FILE,… where the value is the file's content.
	FromFiles []string
	// Literals holds KEY=VALUE, where the value is all the rest, commas and backslashes too.
	Literals []string

	// Stdin is what "-" reads. The default is os.Stdin.
	Stdin io.Reader
	// FS, if set, is where paths are looked up.
	FS fs.FS
}

// Merge reads the files, and merges all as Helm does: maps key by key, anything else as a whole.
func (v Values) Merge(ctx context.Context) (map[string]any, error) {
	var opts Options
	err := v.Into(ctx, &opts)
	return opts.Values, err
}

// Into is [Values.Merge] for files that may be encrypted. It uses the Decrypter of opts, and sets its Values, Decrypted and Empty.
func (v Values) Into(ctx context.Context, opts *Options) (err error) {
	files := &valueFiles{stdin: cmp.Or[io.Reader](v.Stdin, os.Stdin), fs: v.FS, decrypter: opts.Decrypter}
	opts.Values, err = v.merge(ctx, files)
	opts.Decrypted, opts.Empty = slices.Concat(opts.Decrypted, files.decrypted), slices.Concat(opts.Empty, files.empty)
	return err
}

func (v Values) merge(ctx context.Context, files *valueFiles) (map[string]any, error) {
	merged, err := copyValues(v.Base)
	if err != nil {
		return nil, err
	}
	for _, name := range v.Files {
		shown, data, err := files.read(ctx, name)
		if err != nil {
			return nil, err
		}
		values, err := ParseValues(shown, data)
		if err != nil {
			return nil, err
		}
		if text, _ := document.Decode(data); document.Empty(text) {
			files.empty = append(files.empty, shown)
		}
		merged = MergeValues(merged, values)
	}
	fromFile := func(setting string, into map[string]any) error {
		return strvals.ParseIntoFile(setting, into, func(name []rune) (any, error) {
			_, data, err := files.read(ctx, string(name))
			return string(data), err
		})
	}
	for _, group := range []struct {
		settings []string
		set      func(setting string, into map[string]any) error
		form     string
	}{
		{v.JSON, setJSON, "KEY=JSON or a JSON object"},
		{v.Set, strvals.ParseInto, settingForm},
		{v.Strings, strvals.ParseIntoString, settingForm},
		{v.FromFiles, fromFile, "KEY=FILE"},
		{v.Literals, strvals.ParseLiteralInto, "KEY=VALUE"},
	} {
		for _, setting := range group.settings {
			if err := group.set(setting, merged); err != nil {
				return nil, settingError(setting, group.form, err)
			}
		}
	}
	return merged, nil
}

const settingForm = `KEY=VALUE, with \, for a comma and {A,B} for a list`

func setJSON(setting string, into map[string]any) error {
	if !strings.HasPrefix(strings.TrimSpace(setting), "{") {
		return strvals.ParseJSON(setting, into)
	}
	var values map[string]any
	err := json.Unmarshal([]byte(setting), &values)
	merged := MergeValues(into, values)
	for key := range values {
		into[key] = merged[key]
	}
	return err
}

var settingKey = regexp.MustCompile(`^([\w./\\\[\]-]+)=`)

// settingError names only a setting's first key. Helm's own message quotes what follows a comma in a password.
func settingError(setting, form string, err error) error {
	if _, inFile := errors.AsType[*manifest.Error](err); inFile {
		return err
	}
	subject := "a setting of a value"
	if key := settingKey.FindStringSubmatch(setting); key != nil {
		subject = "the setting of " + key[1]
	}
	if strings.Contains(err.Error(), "interface conversion") {
		return fmt.Errorf("%s takes for a map or a list what an earlier value has made something else", subject)
	}
	return fmt.Errorf("%s is not %s", subject, form)
}

// ParseValues reads a file of values as Helm does. The name stands for the file in errors.
func ParseValues(name string, data []byte) (map[string]any, error) {
	source := manifest.Source{File: name}
	if _, isEncrypted := encrypted.Text(data); isEncrypted {
		return nil, errorAt(source, fmt.Errorf("%w: only values that are given beside the chart are decrypted, and only with their keys", manifest.ErrEncrypted))
	}
	text, err := document.Decode(data)
	if err != nil {
		return nil, errorInText(source, err)
	}
	values, err := loader.LoadValues(strings.NewReader(text))
	if err != nil {
		return nil, cmp.Or(syntaxError(source, data), errorAt(source, shapeError(err)))
	}
	return values, nil
}

// MergeValues returns base with over on top, as Helm merges files of values. The result shares maps with both.
func MergeValues(base, over map[string]any) map[string]any { return loader.MergeMaps(base, over) }

type valueFiles struct {
	stdin            io.Reader
	fs               fs.FS
	decrypter        manifest.Decrypter
	decrypted, empty []string
	budget           document.Budget
}

// read works in the background, since a terminal or a pipe can block for ever.
func (f *valueFiles) read(ctx context.Context, name string) (shown string, _ []byte, _ error) {
	if shown = shownURL(name); name == "-" {
		shown = "<stdin>"
	}
	var data []byte
	done := make(chan error, 1)
	go func() {
		file, err := f.open(ctx, name)
		if err == nil {
			data, err = f.budget.Read(file)
			err = cmp.Or(err, file.Close())
		}
		done <- err
	}()
	var err error
	select {
	case <-ctx.Done():
		err = context.Cause(ctx)
	case err = <-done:
	}
	if err == nil && f.decrypter != nil {
		var secrets []string
		data, secrets, err = f.decrypter.DecryptFile(ctx, shown, data)
		f.decrypted = append(f.decrypted, secrets...)
	}
	if err != nil {
		return shown, nil, errorAt(manifest.Source{File: shown}, err)
	}
	return shown, data, nil
}

func (f *valueFiles) open(ctx context.Context, name string) (io.ReadCloser, error) {
	switch {
	case name == "":
		return nil, errors.New("the name of a file of values is empty")
	case name == "-" && f.stdin == nil:
		return nil, errors.New("named twice, but can be read only once")
	case name == "-":
		stdin := f.stdin
		f.stdin = nil
		return io.NopCloser(stdin), nil
	case !isURL(name) && f.fs != nil:
		data, err := location{f.fs, path.Clean(name)}.read(new(limits))
		return io.NopCloser(bytes.NewReader(data)), err
	case !isURL(name):
		return os.Open(name)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, name, nil)
	if err != nil {
		return nil, fmt.Errorf("invalid URL: %w", download.WithoutURL(err))
	}
	return download.Open(download.Client(nil), request)
}
