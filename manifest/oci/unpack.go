package oci

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/document"
)

const (
	// maxBytes bounds a layer, both packed and unpacked.
	maxBytes   = document.MaxBytes
	maxEntries = 100_000
	maxDepth   = 64
	maxPath    = 4096
)

var errTooLarge = fmt.Errorf("%w: the artifact has more than %d MiB", manifest.ErrLimit, maxBytes>>20)

// unpack returns the files of a layer. It copies them into an uncompressed zip archive, which is a file system in memory.
func unpack(layer []byte) (fs.FS, error) {
	var stored bytes.Buffer
	files := zip.NewWriter(&stored)
	var err error
	if bytes.HasPrefix(layer, []byte("\x1f\x8b")) {
		err = copyArchive(files, layer)
	} else {
		err = store(files, "manifests.yaml", bytes.NewReader(layer))
	}
	if err := errors.Join(err, files.Close()); err != nil {
		return nil, err
	}
	return zip.NewReader(bytes.NewReader(stored.Bytes()), int64(stored.Len()))
}

func store(files *zip.Writer, name string, content io.Reader) error {
	file, err := files.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
	if err == nil {
		_, err = io.Copy(file, content)
	}
	return err
}

func copyArchive(files *zip.Writer, packed []byte) error {
	unzipped, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return damaged(err)
	}
	stream := &io.LimitedReader{R: unzipped, N: maxBytes + 1}
	archive, isFolder := tar.NewReader(stream), map[string]bool{".": true}
	// The sizes are added up too, since the holes of a sparse file are not in the stream.
	for left := int64(maxBytes); ; {
		header, err := archive.Next()
		switch {
		case stream.N == 0 || err == nil && header.Size > left:
			return errTooLarge
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return damaged(err)
		case header.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		name, err := enter(isFolder, header)
		if err != nil {
			return fmt.Errorf("%.200q in the artifact: %w", header.Name, err)
		}
		if left -= max(header.Size, 0); name == "" {
			continue
		}
		if err := store(files, name, archive); err != nil && stream.N > 0 {
			return damaged(err)
		}
	}
}

func damaged(err error) error {
	return fmt.Errorf("the artifact is not a whole .tar.gz archive: %w", err)
}

// enter checks an entry against the paths so far, and adds its own. It returns the name to store it under,
// which ends in a slash for a folder, and is empty for one that is already there.
func enter(isFolder map[string]bool, header *tar.Header) (string, error) {
	name, folder := path.Clean(strings.ReplaceAll(header.Name, `\`, "/")), header.Typeflag == tar.TypeDir
	wasFolder, seen := isFolder[name]
	switch {
	case !fs.ValidPath(name):
		return "", manifest.ErrOutside
	case len(name) > maxPath || strings.Count(name, "/") > maxDepth:
		return "", fmt.Errorf("%w: the path has more than %d bytes or %d folders", manifest.ErrLimit, maxPath, maxDepth)
	case len(isFolder) > maxEntries:
		return "", fmt.Errorf("%w: more than %d files and folders", manifest.ErrLimit, maxEntries)
	case !folder && header.Typeflag != tar.TypeReg:
		return "", errors.New("not a regular file; an artifact cannot hold links")
	case seen && folder && wasFolder:
		return "", nil
	case seen:
		return "", errors.New("the path is there twice")
	}
	isFolder[name] = folder
	for dir := path.Dir(name); !isFolder[dir]; dir = path.Dir(dir) {
		if _, isFile := isFolder[dir]; isFile {
			return "", errors.New("one of its folders is a file")
		}
		isFolder[dir] = true
	}
	if folder {
		name += "/"
	}
	return name, nil
}
