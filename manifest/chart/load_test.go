package chart_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
)

// entry is a file of an archive. Without a text, it has as many zeros as its header says.
type entry struct {
	tar.Header
	text string
}

func named(name, text string) entry {
	return entry{tar.Header{Name: name, Size: int64(len(text))}, text}
}

// pack returns an archive with app/Chart.yaml and the entries.
func pack(entries ...entry) []byte {
	var packed bytes.Buffer
	zipped := testkit.Must(gzip.NewWriterLevel(&packed, gzip.BestSpeed))
	w := tar.NewWriter(zipped)
	for _, e := range append([]entry{named("app/Chart.yaml", chartFile("app", "1.0.0"))}, entries...) {
		_ = w.WriteHeader(&e.Header)
		// A file past the limit must be refused by its header, so it need not be there.
		if e.Size > 100<<20 {
			break
		}
		_, _ = w.Write(append([]byte(e.text), make([]byte, int(e.Size)-len(e.text))...))
	}
	_, _ = w.Close(), zipped.Close()
	return packed.Bytes()
}

func TestAFolderAndItsArchivesGiveTheSame(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testkit.Helm(t, "package", "testdata/charts/shop", "--destination", dir)
	ours := filepath.Join(dir, "ours.tgz")
	testkit.Check(t, os.WriteFile(ours, testkit.Must(load(t, chart.Source{Chart: "testdata/charts/shop"}).Archive()), 0o600))
	for _, source := range []chart.Source{
		{Chart: filepath.Join(dir, "shop-1.4.0+build.7.tgz"), Version: "~1.4"},
		{Chart: "ours.tgz", FS: os.DirFS(dir)},
		{Chart: "./charts/shop/", FS: os.DirFS("testdata")},
	} {
		result, err := load(t, source).Render(pooled, chart.Options{Cluster: chart.Cluster{KubeVersion: "1.34.3"}})
		testkit.Check(t, err)
		compareWithHelm(t, result, func() []byte { return testkit.Helm(t, "template", ours, "--include-crds", "--kube-version", "1.34.3") })
	}
}

func TestBadArchivesAreRefusedByName(t *testing.T) {
	t.Parallel()
	whole := pack(named("app/values.yaml", strings.Repeat("# text\n", 100)))
	half := string(pack(entry{Header: tar.Header{Name: "app/half", Size: 51 << 20}}))
	nested := pack()
	for range 40 {
		nested = pack(named("app/charts/app.tgz", string(nested)))
	}
	for _, c := range []struct {
		archive []byte
		cause   error
		want    string
	}{
		{pack(named("app/../../evil", "x")), manifest.ErrOutside, `app.tgz: "app/../../evil": `},
		{pack(named(`app\..\..\evil`, "x")), manifest.ErrOutside, "evil"},
		{pack(named("../evil", "x")), manifest.ErrOutside, `"../evil"`},
		{pack(named("/evil/file", "x")), manifest.ErrOutside, `"/evil/file"`},
		{pack(named("app//evil", "x")), manifest.ErrOutside, "evil"},
		{pack(named("app/charts/db.tgz", string(pack(named("db/../../evil", "x"))))), manifest.ErrOutside, "app.tgz/charts/db.tgz: "},
		{pack(named("values.yaml", "a: 1")), nil, `"values.yaml": the file is not in the chart's folder`},
		{pack(entry{Header: tar.Header{Name: "app/link", Typeflag: tar.TypeSymlink, Linkname: "../evil"}}), nil, `"app/link": not a regular file`},
		{pack(entry{Header: tar.Header{Name: "app/huge", Size: 1 << 40}}), manifest.ErrLimit, `"app/huge": input is past a limit`},
		{pack(named("app/charts/a.tgz", half), named("app/charts/b.tgz", half)), manifest.ErrLimit, `app.tgz/charts/b.tgz: "app/half"`},
		{nested, manifest.ErrLimit, "nested more than 32 deep"},
		{whole[:len(whole)-4], nil, "app.tgz: the archive is damaged"},
		{[]byte("<html>"), nil, "app.tgz: not a chart"},
		{pack(named("app/Chart.yaml", chartFile("app", "1.0.0", "dependencies: [{name: db, repository: 'file://../db'}]"))), nil, "an archive cannot refer to a folder"},
	} {
		_, err := chart.Loader{Offline: true}.Load(t.Context(), chart.Source{Chart: "app.tgz", FS: fstest.MapFS{"app.tgz": {Data: c.archive}}})
		if wantError(t, err, c.want); c.cause != nil && !errors.Is(err, c.cause) {
			t.Errorf("%v is not %v", err, c.cause)
		}
	}
}

func TestAChartInAFileSystemStaysInside(t *testing.T) {
	t.Parallel()
	top := t.TempDir()
	outside := files{"secret.txt": password}.onDisk(t)
	loadWith := func(name, link, dependency string) (*chart.Chart, error) {
		root := filepath.Join(top, name)
		testkit.Check(t, os.CopyFS(root, files{
			"Chart.yaml": chartFile("app", "1.0.0", "dependencies: [{name: db, version: 1.x, repository: 'file://"+dependency+"'}]"), "templates/a.yaml": showing(`.Files.Get "link"`),
			"../db/Chart.yaml": chartFile("db", "1.2.0"), "../db/templates/a.yaml": showing(".Chart.Version"), "../shared.txt": "shared",
		}.inFolder()))
		testkit.Check(t, os.Symlink(link, filepath.Join(root, "app", "link")))
		return chart.Loader{Offline: true}.Load(t.Context(), chart.Source{Chart: "app", FS: os.DirFS(root)})
	}
	c, err := loadWith("inside", "../shared.txt", "../db")
	testkit.Check(t, err)
	testkit.Equal(t, "objects", shown(testkit.Must(c.Render(pooled, chart.Options{}))), "db=1.2.0 app=shared")
	for name, paths := range map[string][2]string{
		"link-up": {"../../inside/shared.txt", "../db"}, "link-absolute": {filepath.Join(outside, "secret.txt"), "../db"},
		"dependency-up": {"../shared.txt", "../../inside/db"}, "dependency-absolute": {"../shared.txt", filepath.Join(top, "inside", "db")},
	} {
		if _, err := loadWith(name, paths[0], paths[1]); !errors.Is(err, manifest.ErrOutside) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for name, paths := range map[string][2]string{"link-loop": {".", "../db"}, "dependency-loop": {"../shared.txt", "."}} {
		if _, err := loadWith(name, paths[0], paths[1]); !errors.Is(err, manifest.ErrLimit) || len(err.Error()) > 400 {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWhatIsNoChart(t *testing.T) {
	t.Parallel()
	fsys := files{"pipe": ""}.inFolder()
	fsys["app/pipe"].Mode = fs.ModeNamedPipe
	for want, source := range map[string]chart.Source{
		"testdata: not a chart: it has no Chart.yaml": {Chart: "testdata"},
		"absent: no such file":                        {Chart: "absent"},
		"app/pipe: not a regular file":                {Chart: "app", FS: fsys},
		"not an http, https or oci URL":               {Chart: "s3://user:" + password + "@bucket/app.tgz"},
		"the name of the chart is empty":              {},
	} {
		_, err := chart.Loader{Offline: true}.Load(t.Context(), source)
		wantError(t, err, want)
	}
}

func FuzzArchive(f *testing.F) {
	f.Add(chartFile("app", "1.0.0"), "app/charts/db.tgz", pack())
	f.Add("dependencies: [null]", "app/../x", []byte("x"))
	f.Fuzz(func(t *testing.T, metadata, name string, content []byte) {
		c, err := chart.FromArchive("app.tgz", pack(named("app/Chart.yaml", metadata), named(name, string(content))))
		if err != nil {
			return
		}
		again, err := chart.FromArchive("again.tgz", testkit.Must(c.Archive()))
		testkit.Check(t, err)
		testkit.Equal(t, "digest", again.Digest(), c.Digest())
	})
}
