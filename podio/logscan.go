package podio

import (
	"bytes"
	"io"
	"time"
)

const (
	// maxLine bounds what one source holds in memory. Longer lines come in parts.
	maxLine   = 16 << 20
	chunkSize = 32 << 10
)

// A record is a line of a log that was asked for with timestamps.
type record struct {
	time    time.Time // of the record before, if stamped is false
	text    []byte
	stamped bool
	partial bool // no newline follows text
}

// A logScanner splits a log into records. It never writes over bytes that it
// has handed out, so that lines need no copy.
type logScanner struct {
	r         io.Reader
	limit     int
	buf       []byte // read, and not yet handed out
	searched  int    // so much of buf is known to hold no newline
	continues bool   // buf starts in the middle of a line
	last      time.Time
}

// fill reads once.
func (s *logScanner) fill() error {
	if cap(s.buf)-len(s.buf) < chunkSize/8 {
		s.buf = append(make([]byte, 0, max(chunkSize, 2*len(s.buf))), s.buf...)
	}
	n, err := s.r.Read(s.buf[len(s.buf):cap(s.buf)])
	s.buf = s.buf[:len(s.buf)+n]
	return err
}

// next returns the next whole record among what has been read. Where a long
// line is split does not depend on how it arrived, so a second reading of the
// log gives the same records.
func (s *logScanner) next() (record, bool) {
	end := min(len(s.buf), s.limit+1)
	if i := bytes.IndexByte(s.buf[s.searched:end], '\n'); i >= 0 {
		return s.take(s.searched+i, false), true
	}
	if end > s.limit {
		return s.take(s.limit, true), true
	}
	s.searched = end
	return record{}, false
}

// rest returns what follows the last newline.
func (s *logScanner) rest() (record, bool) {
	if len(s.buf) == 0 {
		return record{}, false
	}
	return s.take(len(s.buf), true), true
}

func (s *logScanner) take(n int, partial bool) record {
	r := record{time: s.last, text: s.buf[:n:n], partial: partial}
	if !partial {
		n++
	}
	if !s.continues {
		if stamp, text, ok := cutTimestamp(r.text); ok {
			r.time, r.text, r.stamped, s.last = stamp, text, true, stamp
		}
	}
	s.buf, s.searched, s.continues = s.buf[n:], 0, partial
	return r
}

func cutTimestamp(line []byte) (stamp time.Time, text []byte, ok bool) {
	i := bytes.IndexByte(line[:min(len(line), len(time.RFC3339Nano)+1)], ' ')
	if i < 0 || stamp.UnmarshalText(line[:i]) != nil {
		return time.Time{}, nil, false
	}
	return stamp, line[i+1:], true
}
