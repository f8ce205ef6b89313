package chart

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/thole-dev/thole/manifest"
)

// FromArchive reads a packed chart, as "helm package" and [Chart.Archive] write it. It fetches nothing,
// so the archive must hold the chart's dependencies. The name stands for the archive in messages.
func FromArchive(name string, data []byte) (*Chart, error) {
	top, err := new(loading).openArchive(name, data)
	if err != nil {
		return nil, err
	}
	if missing := top.missing(); len(missing) > 0 {
		return nil, top.dependencyError(missing[0], errNotInCharts)
	}
	return &Chart{top: top}, nil
}

// unpack returns the files of an archive, by their paths within its one folder.
// Helm's reader bounds each archive by itself, so that archives within archives could grow without limit.
func unpack(packed []byte, limits *limits) (map[string][]byte, error) {
	unzipped, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, errors.New("not a chart: neither a folder nor a .tgz archive")
	}
	files := map[string][]byte{}
	// Headers count for nothing below, so they are bounded here.
	stream := &io.LimitedReader{R: unzipped, N: 3 * maxBytes}
	for entries := tar.NewReader(stream); ; {
		header, err := entries.Next()
		switch {
		case stream.N == 0:
			return nil, errTooLarge
		case errors.Is(err, io.EOF):
			// The checksum follows the last file.
			if _, err = io.Copy(io.Discard, stream); err == nil {
				return files, nil
			}
		}
		if err != nil {
			return nil, fmt.Errorf("the archive is damaged: %w", err)
		}
		if err := limits.countEntry(); err != nil {
			return nil, err
		}
		if header.FileInfo().IsDir() || header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		name, err := nameWithin(header)
		if err == nil {
			files[name], err = limits.read(entries, header.Size)
		}
		if err != nil {
			return nil, fmt.Errorf("%q: %w", header.Name, err)
		}
		files[name] = withoutMark(files[name])
	}
}

func nameWithin(header *tar.Header) (string, error) {
	// Archives from Windows may have backslashes.
	top, name, inFolder := strings.Cut(strings.ReplaceAll(header.Name, `\`, "/"), "/")
	name = path.Clean(name)
	switch {
	case top == "" || top == ".." || strings.HasSuffix(top, ":") || !fs.ValidPath(name):
		return "", manifest.ErrOutside
	case !inFolder || name == ".":
		return "", errors.New("the file is not in the chart's folder")
	case !header.FileInfo().Mode().IsRegular() || header.Typeflag == tar.TypeLink:
		return "", errors.New("not a regular file; an archive of a chart cannot hold links")
	}
	return name, nil
}

// withoutMark drops the byte-order mark of UTF-8, as Helm does in every file of a chart.
func withoutMark(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }

// Archive packs the chart with its dependencies, in Helm's format. The same chart gives the same bytes.
func (c *Chart) Archive() ([]byte, error) {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	entries := tar.NewWriter(zipped)
	err := errors.Join(c.top.pack(entries, c.Name()), entries.Close(), zipped.Close())
	return packed.Bytes(), err
}

func (n *node) pack(entries *tar.Writer, dir string) error {
	for _, name := range slices.Sorted(maps.Keys(n.Files)) {
		if err := entries.WriteHeader(&tar.Header{Name: dir + "/" + name, Mode: 0o644, Size: int64(len(n.Files[name]))}); err != nil {
			return err
		}
		if _, err := entries.Write(n.Files[name]); err != nil {
			return err
		}
	}
	for i, sub := range n.Subcharts {
		name := sub.metadata.Name
		if i > 0 && n.Subcharts[i-1].metadata.Name == name {
			name = fmt.Sprintf("%s-%d", name, i)
		}
		if err := sub.pack(entries, dir+"/charts/"+name); err != nil {
			return err
		}
	}
	return nil
}
