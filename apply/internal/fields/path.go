// Package fields works on objects and their managed fields without a server:
// it finds fields by path, compares an object with its manifest, leaves
// out yielded fields, and moves fields between managers.
package fields

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Path selects fields of an object:
//
//	spec.replicas
//	spec.containers[name=app].ports[containerPort=80,protocol="TCP"]
//	spec.rules[0].host, webhooks[*].clientConfig
//	metadata.labels["a.b/c"], metadata.labels[a.b/c], metadata.labels.a\.b/c, metadata.labels.a.b/c
//
// The last form is ambiguous, but it is how the server names a conflict.
type Path []selector

type selector struct {
	form  form
	name  string
	where []term
}

type term struct{ key, value string }

type form int

const (
	dotted    form = iota // a key, or a part of one that has dots
	bracketed             // a key, or an index
	matching              // the list items with given values
	every
)

// ParsePath reads one path.
func ParsePath(text string) (Path, error) {
	paths, err := ParsePaths(text)
	if err != nil {
		return nil, err
	}
	if len(paths) != 1 {
		return nil, fmt.Errorf("%q is not one field path", text)
	}
	return paths[0], nil
}

// MustPath is ParsePath for a constant.
func MustPath(text string) Path {
	path, err := ParsePath(text)
	if err != nil {
		panic(err)
	}
	return path
}

// PathOf returns the path of map keys.
func PathOf(keys ...string) (path Path) {
	for _, key := range keys {
		path = append(path, selector{form: bracketed, name: key})
	}
	return path
}

const separators = ", \t\r\n"

// ParsePaths reads paths that are separated by commas or white space.
func ParsePaths(text string) ([]Path, error) {
	var paths []Path
	s := scanner{rest: text}
	for {
		if s.rest = strings.TrimLeft(s.rest, separators); s.rest == "" {
			return paths, nil
		}
		path, err := s.path()
		if err != nil {
			return nil, fmt.Errorf("field path %q, at character %d: %w", text, len(text)-len(s.rest)+1, err)
		}
		paths = append(paths, path)
	}
}

type scanner struct{ rest string }

func (s *scanner) take(prefix string) (found bool) {
	s.rest, found = strings.CutPrefix(s.rest, prefix)
	return found
}

func (s *scanner) path() (Path, error) {
	var path Path
	for first := true; first || s.rest != "" && !strings.Contains(separators, s.rest[:1]); first = false {
		switch {
		case s.take("["):
			sel, err := s.brackets()
			if err != nil {
				return nil, err
			}
			path = append(path, sel)
		case s.take(".") || first:
			name, quoted, err := s.word(".[]" + separators)
			switch {
			case err != nil:
				return nil, err
			case quoted:
				path = append(path, selector{form: bracketed, name: name})
			case name == "":
				return nil, errors.New("expected a field's name")
			case name == "*":
				path = append(path, selector{form: every})
			default:
				path = append(path, selector{form: dotted, name: name})
			}
		default:
			return nil, errors.New(`expected "." or "["`)
		}
	}
	return path, nil
}

func (s *scanner) brackets() (selector, error) {
	if s.take("*]") {
		return selector{form: every}, nil
	}
	sel := selector{form: matching}
	for {
		key, quoted, err := s.word("=,[]")
		switch {
		case err != nil:
			return sel, err
		case key == "" && !quoted:
			return sel, errors.New("expected a key")
		case sel.where == nil && s.take("]"):
			return selector{form: bracketed, name: key}, nil
		case !s.take("="):
			return sel, errors.New(`expected "=" or "]"`)
		}
		value, _, err := s.word(",[]")
		if err != nil {
			return sel, err
		}
		sel.where = append(sel.where, term{key, value})
		if s.take("]") {
			return sel, nil
		}
		if !s.take(",") {
			return sel, errors.New(`expected "," or "]"`)
		}
	}
}

// word reads a quoted string, or up to one of the stops that no backslash escapes.
func (s *scanner) word(stops string) (text string, quoted bool, err error) {
	s.rest = strings.TrimLeft(s.rest, strings.Trim(" ", stops))
	if strings.HasPrefix(s.rest, `"`) {
		literal, err := strconv.QuotedPrefix(s.rest)
		if err != nil {
			return "", false, errors.New("the quoted string is malformed")
		}
		s.rest = s.rest[len(literal):]
		text, err = strconv.Unquote(literal)
		return text, true, err
	}
	if s.take("'") {
		text, rest, closed := strings.Cut(s.rest, "'")
		if !closed {
			return "", false, errors.New("the quoted string is not closed")
		}
		s.rest = rest
		return text, true, nil
	}
	var b strings.Builder
	for s.rest != "" && strings.IndexByte(stops, s.rest[0]) < 0 {
		if s.take(`\`) && s.rest == "" {
			return "", false, errors.New("nothing follows the backslash")
		}
		b.WriteByte(s.rest[0])
		s.rest = s.rest[1:]
	}
	return strings.TrimRight(b.String(), " "), false, nil
}

// Find returns where the path leads in the object, if anywhere.
func (p Path) Find(object map[string]any) []Location {
	return p.find(object, nil, nil)
}

func (p Path) find(value any, at Location, found []Location) []Location {
	if len(p) == 0 {
		return append(found, at)
	}
	switch value := value.(type) {
	case map[string]any:
		if p[0].form == every {
			for _, key := range sortedKeys(value) {
				found = p[1:].find(value[key], at.Key(key), found)
			}
		}
		key := ""
		for i, sel := range p {
			if sel.form != dotted && (i > 0 || sel.form != bracketed) {
				break
			}
			key += sel.name
			if child, ok := value[key]; ok {
				found = p[i+1:].find(child, at.Key(key), found)
			}
			if sel.form == bracketed {
				break
			}
			key += "."
		}
	case []any:
		for i, item := range value {
			if p[0].picks(i, item) {
				found = p[1:].find(item, at.Index(i), found)
			}
		}
	}
	return found
}

func (sel selector) picks(index int, item any) bool {
	if sel.form != matching {
		return sel.form == every || sel.name == strconv.Itoa(index)
	}
	fields, _ := item.(map[string]any)
	matched := false
	for _, t := range sel.where {
		// A key that the manifest leaves to its default, such as a port's protocol, is no mismatch.
		if value, ok := fields[t.key]; ok {
			if scalarText(value) != t.value {
				return false
			}
			matched = true
		}
	}
	return matched
}

func scalarText(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	}
	return fmt.Sprint(value)
}
