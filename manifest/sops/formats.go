package sops

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/getsops/sops/v3"
	"github.com/getsops/sops/v3/stores"
	"gopkg.in/ini.v1"
)

// file decrypts one file. The result is laid out as SOPS lays it out, since kustomize names a Secret by a hash of it.
type file struct {
	open func(section sops.TreeBranch, options stores.MetadataOpts) (*decryption, error)
	// decryptions has several only for YAML files that were joined.
	decryptions []*decryption
}

func (f *file) start(section sops.TreeBranch, options stores.MetadataOpts) (*decryption, error) {
	d, err := f.open(section, options)
	if err == nil {
		f.decryptions = append(f.decryptions, d)
	}
	return d, err
}

func (f *file) decrypt(name, text string) ([]byte, error) {
	switch {
	case strings.Contains("\n"+text, "\nsops_mac="):
		return f.dotenv(text)
	case strings.Contains("\n"+text, "\n[sops]"):
		return f.ini(text)
	case json.Valid([]byte(text)):
		return f.json(name, text)
	}
	return f.yaml(text)
}

func (f *file) dotenv(text string) ([]byte, error) {
	var section sops.TreeBranch
	var lines []string
	for line := range strings.SplitSeq(text, "\n") {
		if key, value, _ := strings.Cut(line, "="); strings.HasPrefix(key, stores.SopsPrefix) {
			section = append(section, sops.TreeItem{Key: key, Value: strings.TrimSpace(value)})
		} else if strings.TrimSpace(line) != "" {
			lines = append(lines, line)
		}
	}
	d, err := f.start(section, stores.MetadataOpts{Flatten: stores.MetadataFlattenFull, EscapeNewlines: true})
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	for _, line := range lines {
		if comment, ok := strings.CutPrefix(line, "#"); ok {
			out.WriteString("#" + d.comment(comment, nil) + "\n")
			continue
		}
		key, value, found := strings.Cut(line, "=")
		if !found {
			return nil, errors.New("a line of the encrypted file is not KEY=VALUE")
		}
		plain, err := d.value(strings.ReplaceAll(value, `\n`, "\n"), []string{key})
		if err != nil {
			return nil, err
		}
		out.WriteString(key + "=" + strings.ReplaceAll(textOf(plain), "\n", `\n`) + "\n")
	}
	return out.Bytes(), nil
}

func (f *file) ini(text string) ([]byte, error) {
	settings, err := ini.LoadSources(ini.LoadOptions{AllowNonUniqueSections: true}, []byte(text))
	if err != nil {
		return nil, errors.New("the encrypted file is not valid INI")
	}
	section := sops.TreeBranch{}
	for _, key := range settings.Section(stores.SopsMetadataKey).Keys() {
		section = append(section, sops.TreeItem{Key: key.Name(), Value: key.Value()})
	}
	settings.DeleteSection(stores.SopsMetadataKey)
	d, err := f.start(sops.TreeBranch{{Key: stores.SopsMetadataKey, Value: section}},
		stores.MetadataOpts{Flatten: stores.MetadataFlattenBelowTop, EscapeNewlines: true})
	if err != nil {
		return nil, err
	}
	for _, section := range settings.Sections() {
		keys := []string{section.Name()}
		section.Comment = d.comment(strings.TrimLeft(section.Comment, ";# "), keys)
		for _, key := range section.Keys() {
			plain, err := d.value(key.Value(), append(keys, key.Name()))
			if err != nil {
				return nil, err
			}
			key.SetValue(textOf(plain))
			key.Comment = d.comment(strings.TrimLeft(key.Comment, ";# "), keys)
		}
	}
	var out bytes.Buffer
	_, err = settings.WriteTo(&out)
	return out.Bytes(), err
}

// json also decrypts a binary file, which SOPS stores as JSON with the one field "data".
func (f *file) json(name, text string) ([]byte, error) {
	var fields map[string]any
	if json.Unmarshal([]byte(text), &fields) != nil || fields[stores.SopsMetadataKey] == nil {
		return nil, sops.MetadataNotFound
	}
	d, err := f.start(sops.TreeBranch{{Key: stores.SopsMetadataKey, Value: branchOf(fields[stores.SopsMetadataKey])}}, stores.MetadataOpts{})
	if err != nil {
		return nil, err
	}
	isJSON := slices.ContainsFunc([]string{".json", ".dockerconfigjson"}, func(ending string) bool { return strings.HasSuffix(name, ending) })
	if data, ok := fields["data"].(string); ok && len(fields) == 2 && !isJSON {
		plain, err := d.value(data, []string{"data"})
		return []byte(textOf(plain)), err
	}
	in := json.NewDecoder(strings.NewReader(text))
	in.UseNumber()
	compact, err := d.jsonValue(in, nil)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = json.Indent(&out, append(compact, '\n'), "", "\t")
	return out.Bytes(), err
}

// jsonValue decrypts the next value token by token, since the checksum depends on the order of the keys.
func (d *decryption) jsonValue(in *json.Decoder, keys []string) ([]byte, error) {
	token, err := in.Token()
	if err != nil {
		return nil, err
	}
	start, nests := token.(json.Delim)
	if !nests {
		plain, err := d.value(numberOf(token), keys)
		if err != nil {
			return nil, err
		}
		return json.Marshal(plain)
	}
	var entries [][]byte
	for in.More() {
		entry, err := d.jsonEntry(in, start == '{', keys)
		if err != nil {
			return nil, err
		} else if entry != nil {
			entries = append(entries, entry)
		}
	}
	if _, err := in.Token(); err != nil {
		return nil, err
	}
	if start == '{' {
		return slices.Concat([]byte("{"), bytes.Join(entries, []byte(",")), []byte("}")), nil
	}
	return slices.Concat([]byte("["), bytes.Join(entries, []byte(",")), []byte("]")), nil
}

// jsonEntry returns nil for the metadata.
func (d *decryption) jsonEntry(in *json.Decoder, hasKey bool, keys []string) ([]byte, error) {
	if !hasKey {
		return d.jsonValue(in, keys)
	}
	token, err := in.Token()
	if err != nil {
		return nil, err
	}
	key, _ := token.(string)
	if len(keys) == 0 && key == stores.SopsMetadataKey {
		return nil, in.Decode(new(json.RawMessage))
	}
	value, err := d.jsonValue(in, append(keys, key))
	quoted, _ := json.Marshal(key) // A string always can be.
	return slices.Concat(quoted, []byte(":"), value), err
}

func numberOf(token json.Token) any {
	number, ok := token.(json.Number)
	if !ok {
		return token
	}
	if whole, err := number.Int64(); err == nil {
		return int(whole)
	}
	fraction, _ := number.Float64() // The whole text has been decoded once.
	return fraction
}
