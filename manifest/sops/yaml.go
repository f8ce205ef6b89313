package sops

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/getsops/sops/v3"
	"github.com/getsops/sops/v3/stores"
	"go.yaml.in/yaml/v3"

	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest/internal/encrypted"
)

// yaml decrypts a stream of documents. Each document of an encrypted file has a copy of the metadata, and one checksum
// covers them all. So documents with another checksum, or none, come from another file that was joined to it.
func (f *file) yaml(text string) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(4)
	var d *decryption
	for in := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		if err := in.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			// The parser's message may quote the text, and the loader's own says more.
			return nil, errors.New("the encrypted file is not valid YAML")
		}
		if section := takeSection(doc.Content[0]); section != nil {
			var err error
			if d == nil || d.metadata.MessageAuthenticationCode != nested.Text(section, "mac") {
				d, err = f.start(sops.TreeBranch{{Key: stores.SopsMetadataKey, Value: branchOf(section)}}, stores.MetadataOpts{})
			}
			if err == nil {
				err = d.node(&doc, nil)
			}
			if err != nil {
				return nil, err
			}
		}
		if err := encoder.Encode(&doc); err != nil {
			return nil, errors.New("the decrypted file cannot be written as YAML")
		}
	}
	if d == nil {
		return nil, sops.MetadataNotFound
	}
	err := encoder.Close()
	return out.Bytes(), err
}

// takeSection removes the metadata from a document, and returns it.
func takeSection(root *yaml.Node) map[string]any {
	for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
		key, value := root.Content[i], root.Content[i+1]
		var section map[string]any
		if key.Value != stores.SopsMetadataKey {
			continue
		}
		datesAsText(value)
		if value.Decode(&section) != nil || section["mac"] == nil {
			continue
		}
		// A comment at the end of the plain file stands just before the metadata.
		if i > 0 && key.HeadComment != "" {
			root.Content[i-2].FootComment = strings.TrimSpace(root.Content[i-2].FootComment + "\n" + key.HeadComment)
		}
		root.Content = append(root.Content[:i], root.Content[i+2:]...)
		return section
	}
	return nil
}

// datesAsText undoes the work of a formatter that has taken the quotes off the dates.
func datesAsText(n *yaml.Node) {
	if n.Tag == "!!timestamp" {
		n.Tag = "!!str"
	}
	for _, inner := range n.Content {
		datesAsText(inner)
	}
}

func (d *decryption) node(n *yaml.Node, keys []string) error {
	d.comments(n, keys)
	switch n.Kind {
	case yaml.AliasNode:
		return errors.New("the encrypted file has an alias (*), which SOPS never writes")
	case yaml.ScalarNode:
		return d.scalar(n, keys)
	case yaml.MappingNode:
		for i := 0; i < len(n.Content); i += 2 {
			key, value := n.Content[i], n.Content[i+1]
			// SOPS puts a comment that it has decrypted on a line of its own.
			if encrypted.Value(strings.TrimPrefix(value.LineComment, "#")) {
				key.HeadComment, value.LineComment = key.HeadComment+"\n"+value.LineComment, ""
			}
			d.comments(key, append(keys, key.Value))
			if err := d.node(value, append(keys, key.Value)); err != nil {
				return err
			}
		}
		return nil
	}
	var items []*yaml.Node
	var comments []string
	for _, item := range n.Content {
		if isComment(item.Value) {
			comments = append(comments, "#"+d.comment(item.Value, keys))
			continue
		}
		if err := d.node(item, keys); err != nil {
			return err
		}
		item.HeadComment = strings.TrimSpace(strings.Join(append(comments, item.HeadComment), "\n"))
		items, comments = append(items, item), nil
	}
	if n.Content = items; len(comments) > 0 && len(items) > 0 {
		items[len(items)-1].FootComment = strings.Join(comments, "\n")
	}
	return nil
}

func (d *decryption) scalar(n *yaml.Node, keys []string) error {
	var value any
	var plain yaml.Node
	if n.Decode(&value) != nil {
		return errors.New("the encrypted file has a value that does not fit its tag (!)")
	}
	value, err := d.value(value, keys)
	if err != nil {
		return err
	}
	if plain.Encode(value) != nil {
		// The encoder cannot read back all that it writes, such as a block that starts with a tab.
		plain = yaml.Node{Tag: "!!str", Value: textOf(value), Style: yaml.DoubleQuotedStyle}
	}
	n.Tag, n.Value, n.Style = plain.Tag, plain.Value, plain.Style
	return nil
}

func (d *decryption) comments(n *yaml.Node, keys []string) {
	for _, comment := range []*string{&n.HeadComment, &n.LineComment, &n.FootComment} {
		var lines []string
		for line := range strings.SplitSeq(*comment, "\n") {
			if line != "" {
				lines = append(lines, "#"+d.comment(line[1:], keys))
			}
		}
		*comment = strings.Join(lines, "\n")
	}
}
