package oci

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/thole-dev/thole/internal/testkit"
)

func FuzzWhatIsUnpackedCanBeRead(f *testing.F) {
	var seed bytes.Buffer
	archive := tar.NewWriter(&seed)
	testkit.Check(f, archive.AddFS(fstest.MapFS{"a/b.yaml": {Data: []byte("a: b")}, "c": {}}))
	testkit.Check(f, archive.Close())
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, archive []byte) {
		var layer bytes.Buffer
		zipped := gzip.NewWriter(&layer)
		testkit.Must(zipped.Write(archive))
		testkit.Check(t, zipped.Close())
		if files, err := unpack(layer.Bytes()); err == nil {
			testkit.Check(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
				if err == nil && !entry.IsDir() {
					_, err = fs.ReadFile(files, name)
				}
				return err
			}))
		}
	})
}
