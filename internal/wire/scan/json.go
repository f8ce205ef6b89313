package scan

import (
	"bytes"
	"encoding/json"
)

// scanner walks JSON text. It checks structure only as far as it needs to;
// whoever decodes a value later checks the rest.
type scanner struct {
	data []byte
	at   int
	err  error
}

func (s *scanner) fail() {
	s.at, s.err = len(s.data), errMalformed
}

// peek returns the next byte that is not white space, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; c > ' ' {
			return c
		}
	}
	return 0
}

// quoted passes over a string and returns it with its quotes.
func (s *scanner) quoted() []byte {
	if s.peek() != '"' {
		s.fail()
		return nil
	}
	start := s.at
	end := stringEnd(s.data, start)
	if end < 0 {
		s.fail()
		return nil
	}
	s.at = end + 1
	return s.data[start:s.at]
}

// stringEnd returns the index of the quote that closes the one at start, or -1.
func stringEnd(data []byte, start int) int {
	for i := start + 1; i < len(data); i++ {
		switch data[i] {
		case '"':
			return i
		case '\\':
			i++
		}
	}
	return -1
}

func unquote(quoted []byte) []byte {
	if len(quoted) < 2 || quoted[0] != '"' {
		return nil
	}
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	var text string
	if json.Unmarshal(quoted, &text) != nil {
		return nil
	}
	return []byte(text)
}

// text passes over any value and returns its content if it is a string.
func (s *scanner) text() string { return string(unquote(s.value())) }

// value passes over any value and returns it.
func (s *scanner) value() []byte {
	first := s.peek()
	start, data := s.at, s.data
	switch first {
	case '"':
		return s.quoted()
	case '{', '[':
		depth := 0
		for i := start; i < len(data); i++ {
			switch data[i] {
			case '"':
				if i = stringEnd(data, i); i < 0 {
					i = len(data)
				}
			case '{', '[':
				depth++
			case '}', ']':
				if depth--; depth == 0 {
					s.at = i + 1
					return data[start:s.at]
				}
			}
		}
	default:
		for s.at < len(data) && data[s.at] > ' ' && data[s.at] != ',' && data[s.at] != '}' && data[s.at] != ']' {
			s.at++
		}
		if s.at > start {
			return data[start:s.at]
		}
	}
	s.fail()
	return nil
}

// sequence calls each before every member of an object or array; each must
// pass over that member. A null counts as empty.
func (s *scanner) sequence(open, closing byte, each func()) {
	if s.peek() != open {
		if string(s.value()) != "null" {
			s.fail()
		}
		return
	}
	s.at++
	if s.peek() == closing {
		s.at++
		return
	}
	for s.err == nil {
		each()
		switch s.peek() {
		case ',':
			s.at++
		case closing:
			s.at++
			return
		default:
			s.fail()
		}
	}
}

// members calls each with the quoted key of every member; each must pass over the value.
func (s *scanner) members(each func(quotedKey []byte)) {
	s.sequence('{', '}', func() {
		key := s.quoted()
		if s.peek() != ':' {
			s.fail()
			return
		}
		s.at++
		each(key)
	})
}

func (s *scanner) object() Object {
	var o Object
	if s.peek() != '{' {
		s.fail()
	}
	start := s.at
	s.members(func(key []byte) {
		switch string(key) {
		case `"apiVersion"`:
			o.APIVersion = s.text()
		case `"kind"`:
			o.Kind = s.text()
		case `"metadata"`:
			o.Meta = s.meta()
		default:
			s.value()
		}
	})
	o.Data = s.data[start:s.at]
	return o
}

func (s *scanner) meta() Meta {
	var m Meta
	s.members(func(key []byte) {
		switch string(key) {
		case `"name"`:
			m.Name = s.text()
		case `"generateName"`:
			m.Family = s.text()
		case `"namespace"`:
			m.Namespace = s.text()
		case `"uid"`:
			m.UID = s.text()
		case `"resourceVersion"`:
			m.Version = s.text()
		case `"deletionTimestamp"`:
			m.Terminating = s.text() != ""
		case `"deletionGracePeriodSeconds"`:
			m.GraceOver = string(s.value()) == "0"
		case `"finalizers"`:
			s.sequence('[', ']', func() { m.Finalizers = s.value() != nil })
		case `"labels"`:
			labels := make([]byte, 0, 256)
			s.members(func(key []byte) { labels = appendLabel(labels, unquote(key), unquote(s.value())) })
			m.Labels = string(labels)
		case `"annotations"`:
			s.members(func(key []byte) {
				if value := s.value(); string(key) == `"`+initialEventsEnd+`"` {
					m.EndsInitialEvents = string(value) == `"true"`
				}
			})
		default:
			s.value()
		}
	})
	return m
}

func jsonList(data []byte) (List, error) {
	var list List
	s := scanner{data: data}
	s.members(func(key []byte) {
		switch string(key) {
		case `"kind"`:
			list.Kind = s.text()
		case `"metadata"`:
			if json.Unmarshal(s.value(), &list.ListMeta) != nil {
				s.fail()
			}
		case `"items"`:
			s.sequence('[', ']', func() { list.Items = append(list.Items, s.object()) })
		default:
			s.value()
		}
	})
	return list, s.err
}

func jsonTrim(dst, data []byte, shape *Shape, managedFields bool) ([]byte, error) {
	t := trimmer{scanner: scanner{data: data}, out: dst}
	if managedFields {
		t.object(shape)
	} else {
		t.object(shape, "metadata", "managedFields")
	}
	return t.out, t.err
}

// trimmer copies the parts of a value that a shape names.
type trimmer struct {
	scanner
	out []byte
}

func (t *trimmer) copy(shape *Shape) {
	switch first := t.peek(); {
	case shape != nil && first == '{':
		t.object(shape)
	case shape != nil && first == '[':
		t.out = append(t.out, '[')
		start := len(t.out)
		t.sequence('[', ']', func() {
			t.separate(start)
			t.copy(shape.element)
		})
		t.out = append(t.out, ']')
	default:
		t.out = append(t.out, t.value()...)
	}
}

// object copies the members that the shape names, except the one at the path omit.
func (t *trimmer) object(shape *Shape, omit ...string) {
	t.out = append(t.out, '{')
	start := len(t.out)
	t.members(func(key []byte) {
		name := unquote(key)
		inner, wanted := shape.member(name)
		onPath := len(omit) > 0 && string(name) == omit[0]
		if !wanted || onPath && len(omit) == 1 {
			t.value()
			return
		}
		t.separate(start)
		t.out = append(append(t.out, key...), ':')
		if onPath && t.peek() == '{' {
			t.object(inner, omit[1:]...)
		} else {
			t.copy(inner)
		}
	})
	t.out = append(t.out, '}')
}

func (t *trimmer) separate(start int) {
	if len(t.out) > start {
		t.out = append(t.out, ',')
	}
}
