package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	kjson "k8s.io/apimachinery/pkg/util/json"
	"pgregory.net/rapid"
	kyaml "sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/property"
)

func parseAll(raw string) ([]Document, error) {
	text, err := Decode([]byte(raw))
	if err != nil {
		return nil, err
	}
	var budget Budget
	parts, err := Split(text, false, &budget)
	if err != nil {
		return nil, err
	}
	var all []Document
	for _, part := range parts {
		docs, err := part.Parse(&budget)
		if err != nil {
			return nil, err
		}
		all = append(all, docs...)
	}
	return all, nil
}

// asKubectl reads one document by the libraries and steps that kubectl uses.
func asKubectl(text string) (any, error) {
	data, err := kyaml.YAMLToJSON([]byte(text))
	if err != nil {
		return nil, err
	}
	var value any
	err = kjson.Unmarshal(data, &value)
	return value, err
}

var scalars = []string{
	"0644", "0o644", "0x1F", "0b101", "-0b11", "0b-1", "089", "1_000", "+12", "-0", "-0.0", "1.0", "1.10", "1e3", "1E+3", ".5", "5.", "._", "1e999",
	"9223372036854775807", "9223372036854775808", "18446744073709551616", "-9223372036854775809", "9007199254740993", "1.2345678901234567e18", "1e21",
	"yes", "No", "ON", "off", "y", "n", "True", "tRue", "~", "null", "Null", "", "=", "<<", "2001-12-14", "2001-12-14T21:59:43.10-05:00", "12:30:45",
	"1.2.3", "100m", "-", "--flag", "a#b", "a:b", "http://x/y", `"0644"`, `'yes'`, `'it''s'`, `"a\tb\u00e9\n"`, "!!str 12", `!!int "12"`, "!!float 1",
	"!!binary aGk=", "[]", "{}", "[a, 1, no]", "{a: 1}", "héllo 世界 🚢", "|\n  a\n   b\n\n", "|-\n  a\n", "|+\n  a\n\n", ">\n  a\n  b\n\n  c\n",
	"a\n  b\n\n  c", "'a\n  b'", "\"a\\\n  b\"", "a # comment",
}

func TestScalarsMeanWhatTheyMeanToKubectl(t *testing.T) {
	for _, scalar := range scalars {
		text := "key: " + scalar + "\n"
		want, wantErr := asKubectl(text)
		docs, err := parseAll(text)
		if (err != nil) != (wantErr != nil) || err == nil && !reflect.DeepEqual(docs[0].Value, want) {
			t.Errorf("%q: got %#v (%v), want %#v (%v)", scalar, docs, err, want, wantErr)
		}
	}
}

func corpusParts(tb testing.TB, folder string) (parts []Part, size int) {
	root := testkit.Corpus(tb)
	err := filepath.WalkDir(filepath.Join(root, folder), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".yaml" {
			return err
		}
		raw, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		text, err := Decode(raw)
		if err != nil {
			return err
		}
		more, err := Split(text, false, &Budget{})
		parts, size = append(parts, more...), size+len(raw)
		return err
	})
	if err != nil || len(parts) == 0 {
		tb.Fatalf("%d documents, error %v", len(parts), err)
	}
	return parts, size
}

// Random bytes are seldom YAML, so this builds lines from YAML's own pieces.
func TestGeneratedTextMeansWhatItMeansToKubectl(t *testing.T) {
	indents := []string{"", "", "", " ", "  ", "  ", "  ", "    ", "    ", "      "}
	starts := []string{"", "", "K: ", "K: ", "K: ", "K:", "K:", "items:", "- ", "- K: ", "- K:", "- - ", "-", `"K": `, "'K':", "# "}
	ends := []string{"", "", "", "", "a", "a b ", "1", "|", "|-", "| #", "'a", "a'", "'a''b'", `"a`, `a"`, `"a\ " `, `"\\"`, "{}", "[] #", "a #b", "a: b", " ", "---", "..."}
	property.Check(t, func(t *rapid.T) {
		var text strings.Builder
		text.WriteString("first:")
		for i := range rapid.IntRange(1, 8).Draw(t, "lines") {
			if i > 0 {
				text.WriteString(rapid.SampledFrom(indents).Draw(t, "indent"))
				text.WriteString(strings.ReplaceAll(rapid.SampledFrom(starts).Draw(t, "start"), "K", fmt.Sprint("k", i)))
			} else {
				text.WriteString(" ")
			}
			text.WriteString(rapid.SampledFrom(ends).Draw(t, "end") + "\n")
			checkAgainstKubectl(t, text.String())
		}
	})
}

func addSeeds(f *testing.F) {
	for _, scalar := range scalars {
		f.Add("a:\n- b: " + strings.ReplaceAll(scalar, "\n", "\n  ") + "\n  c: 1\nd: " + scalar + "\n")
	}
	f.Add("items:\n- a: 1\n  \"b\":\n    - - c\n      - d\n# e\n- f\n")
	f.Add("a: &x {b: 1}\nc:\n  <<: *x\n  b: 2\n---\n{\"a\": [1, 2.5, null]}{\"b\": \"\\ud83d\\ude00\"}\n...\n")
}

// The non-specific tag, a lone "!", makes text of a number for kubectl, and is lost in the syntax tree.
var loneTag = regexp.MustCompile(`!(\s|<|$|[\x{85}\x{2028}\x{2029}])`)

func FuzzAgreesWithKubectl(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, raw string) { checkAgainstKubectl(t, raw) })
}

// Whatever both accept as one document has one meaning, and every fault is at a line of the text.
func checkAgainstKubectl(t rapid.TB, raw string) {
	docs, err := parseAll(raw)
	if err != nil {
		breaks := len(regexp.MustCompile(`[\n\r\x{85}\x{2028}\x{2029}]`).FindAllString(raw, -1))
		if fault, ok := errors.AsType[*Error](err); !ok || fault.Line < 1 || fault.Line > breaks+2 && !strings.Contains(raw, "\xff") && !strings.Contains(raw, "\x00") {
			t.Fatalf("%q: error without a line of the text: %v", raw, err)
		}
		return
	}
	text, _ := Decode([]byte(raw))
	parts, _ := Split(text, false, &Budget{})
	if len(docs) != 1 || loneTag.MatchString(text) || strings.ContainsAny(text, byteOrderMark+"\u0085") {
		return
	}
	want, err := asKubectl(parts[0].Text)
	if json.Valid([]byte(parts[0].Text)) {
		// JSON tells 1.0 from 1, which the server does not.
		var value any
		if err = kjson.Unmarshal([]byte(parts[0].Text), &value); err == nil {
			data, _ := json.Marshal(value)
			err = kjson.Unmarshal(data, &want)
		}
	}
	if err == nil && !reflect.DeepEqual(docs[0].Value, want) {
		t.Fatalf("%q: got %#v, kubectl %#v", raw, docs[0].Value, want)
	}
}

func BenchmarkKubePrometheus(b *testing.B) {
	parts, size := corpusParts(b, "kube-prometheus-0.18")
	for name, parse := range map[string]func(Part) error{
		"thole":   func(p Part) error { _, err := p.Parse(&Budget{}); return err },
		"kubectl": func(p Part) error { _, err := asKubectl(p.Text); return err },
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				for _, part := range parts {
					if err := parse(part); err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}
