package chart

import (
	"cmp"
	"fmt"
	"io"

	"github.com/thole-dev/thole/manifest"
)

const (
	// maxBytes bounds the files of a chart and all its dependencies, unpacked. It is Helm's limit for one archive.
	maxBytes = 100 << 20
	// maxEntries bounds their files and folders.
	maxEntries = 100_000
	// maxNesting bounds folders within folders, and charts within charts.
	maxNesting = 32
)

var (
	errTooLarge = fmt.Errorf("%w: the chart and its dependencies have more than %d MiB", manifest.ErrLimit, maxBytes>>20)
	errTooMany  = fmt.Errorf("%w: the chart and its dependencies have more than %d files", manifest.ErrLimit, maxEntries)
	errTooDeep  = fmt.Errorf("%w: folders or charts are nested more than %d deep; is there a loop?", manifest.ErrLimit, maxNesting)
)

// limits counts what one chart has taken so far.
type limits struct{ bytes, entries int64 }

func (l *limits) countEntry() error {
	if l.entries++; l.entries > maxEntries {
		return errTooMany
	}
	return nil
}

// read returns the content of a file. One that declares too large a size is not read at all.
func (l *limits) read(r io.Reader, size int64) ([]byte, error) {
	if size > maxBytes-l.bytes {
		return nil, errTooLarge
	}
	data, err := io.ReadAll(io.LimitReader(r, maxBytes-l.bytes+1))
	if l.bytes += int64(len(data)); l.bytes > maxBytes {
		return nil, cmp.Or(err, errTooLarge)
	}
	return data, err
}
