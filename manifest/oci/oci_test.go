package oci_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2"
	"oras.land/oras-go/v2/registry/remote"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/registrytest"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/oci"
)

var isolated = oci.Loader{Isolated: true}

func configMap(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}\n"
}

func TestWhatFluxPushedIsReadAsFilesOrBuilt(t *testing.T) {
	t.Parallel()
	r := registrytest.Start(t)
	r.PushArtifact(t, "shop:v1", map[string]string{
		"plain/a.yaml": configMap("a"), "plain/more/b.yaml": "# b\n" + configMap("b"),
		"base/kustomization.yaml": "resources: [c.yaml]", "base/c.yaml": configMap("c"),
		"prod/kustomization.yaml": "resources: [../base]\nnamePrefix: prod-",
		"out/kustomization.yaml":  "resources: [../../base]",
	})
	artifact, err := isolated.Pull(t.Context(), oci.Source{URL: "oci://" + r.Host + "/shop:v1"})
	testkit.Check(t, err)
	testkit.Check(t, fstest.TestFS(artifact.FS, "plain/more/b.yaml", "base/c.yaml"))
	for at, want := range map[string]string{
		"plain":        "a from host/shop:v1/plain/a.yaml:1 b from host/shop:v1/plain/more/b.yaml:2 <nil>",
		"plain/a.yaml": "a from host/shop:v1/plain/a.yaml:1 <nil>",
		"prod":         "prod-c from host/shop:v1/base/c.yaml:1 <nil>",
		"out":          "host/shop:v1/out/kustomization.yaml:1: resources: ../../base: the path leads outside the files given",
		"none":         "host/shop:v1/none: file does not exist",
	} {
		objects, err := manifest.Load(artifact.Input("host/shop:v1", at, nil))
		got := ""
		for _, o := range objects {
			got += fmt.Sprint(o.GetName(), " from ", o.Source, " ")
		}
		testkit.Equal(t, at, fmt.Sprint(got, err), want)
	}
}

func TestATagADigestOrARangePicksTheRevision(t *testing.T) {
	t.Parallel()
	r, digests := registrytest.Start(t), map[string]string{}
	for _, tag := range []string{"latest", "1.2.0", "v1.10.0", "1.11.0-rc.1", "2.0.0", "20260101"} {
		digests[tag] = r.PushArtifact(t, "shop:"+tag, map[string]string{"tag": tag})
	}
	url := "oci://" + r.Host + "/shop"
	for source, want := range map[oci.Source]string{
		{URL: url}:                               "latest",
		{URL: url + ":1.2.0"}:                    "1.2.0",
		{URL: url + "@" + digests["2.0.0"]}:      "2.0.0",
		{URL: url, Ref: digests["1.2.0"]}:        "1.2.0",
		{URL: url, Ref: "1.2.0", Semver: "*"}:    "1.2.0",
		{URL: url, Semver: "^1"}:                 "v1.10.0",
		{URL: url, Semver: "*"}:                  "2.0.0",
		{URL: url, Semver: ">0-0", Filter: "rc"}: "1.11.0-rc.1",
	} {
		artifact, err := isolated.Pull(t.Context(), source)
		testkit.Check(t, err)
		testkit.Equal(t, fmt.Sprint(source), string(testkit.Must(fs.ReadFile(artifact.FS, "tag"))), want)
		testkit.Equal(t, "digest", artifact.Digest, digests[want])
		testkit.Equal(t, "resolved", testkit.Must(isolated.Resolve(t.Context(), source)), artifact.Revision)
	}
	for source, want := range map[oci.Source]string{
		{URL: url + ":3.0.0"}:                          url + ":3.0.0: the registry has no such artifact as 3.0.0",
		{URL: url + ":"}:                               url + ":: the tag or digest is empty",
		{URL: url, Semver: "^3"}:                       url + `: none of the 6 tags fits "^3"`,
		{URL: url, Semver: "new"}:                      url + `: "new" is not a range of versions`,
		{URL: url, MediaType: "text/plain"}:            url + ": it has no layer of type text/plain",
		{URL: "oci://ann:hunter2@" + r.Host + "/shop"}: "the URL of an artifact is",
	} {
		if _, err := isolated.Pull(t.Context(), source); !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestDockersLoginIsUsedUnlessIsolated(t *testing.T) {
	r, home := registrytest.StartWithLogin(t, "ann", "hunter2"), t.TempDir()
	r.PushArtifact(t, "shop:latest", map[string]string{"a.yaml": configMap("a")})
	t.Setenv("DOCKER_CONFIG", home)
	t.Setenv("HELM_REGISTRY_CONFIG", filepath.Join(home, "helm.json"))
	testkit.Check(t, os.WriteFile(filepath.Join(home, "helm.json"), []byte(`{"auths": {"other.invalid": {}}}`), 0o600))
	testkit.Check(t, os.WriteFile(filepath.Join(home, "config.json"), r.DockerConfig(), 0o600))
	for i, c := range []struct {
		loader oci.Loader
		want   error
	}{
		{oci.Loader{}, nil},
		{isolated, oci.ErrAccessDenied},
		{oci.Loader{Isolated: true, DockerConfig: r.DockerConfig()}, nil},
		{oci.Loader{Username: "ann", Password: "wrong"}, oci.ErrAccessDenied},
	} {
		if _, err := c.loader.Pull(t.Context(), oci.Source{URL: "oci://" + r.Host + "/shop"}); !errors.Is(err, c.want) {
			t.Errorf("case %d: got %v, want %v", i, err, c.want)
		}
	}
}

// packed returns an archive whose files hold zeros.
func packed(headers ...tar.Header) []byte {
	var out bytes.Buffer
	zipped := testkit.Must(gzip.NewWriterLevel(&out, gzip.BestSpeed))
	archive := tar.NewWriter(zipped)
	for _, header := range headers {
		_ = archive.WriteHeader(&header)
		_, _ = archive.Write(make([]byte, min(header.Size, 1<<10)))
	}
	_, _ = archive.Close(), zipped.Close()
	return out.Bytes()
}

func TestOtherLayers(t *testing.T) {
	t.Parallel()
	r := registrytest.Start(t)
	repository := testkit.Must(remote.NewRepository(r.Host + "/shop"))
	repository.PlainHTTP = true
	pull := func(layer []byte) (*oci.Artifact, error) {
		pushed := testkit.Must(oras.PushBytes(t.Context(), repository, "application/vnd.cncf.flux.content.v1", layer))
		top := testkit.Must(oras.PackManifest(t.Context(), repository, oras.PackManifestVersion1_0, "", oras.PackManifestOptions{Layers: []ocispec.Descriptor{pushed}}))
		return isolated.Pull(t.Context(), oci.Source{URL: "oci://" + r.Host + "/shop", Ref: top.Digest.String()})
	}
	testkit.Equal(t, "a layer that is no archive", testkit.Must(manifest.Load(testkit.Must(pull([]byte(configMap("a")))).FS))[0].GetName(), "a")

	var crowd []tar.Header
	for i := range 2000 {
		crowd = append(crowd, tar.Header{Name: fmt.Sprint(i, strings.Repeat("/a", 60))})
	}
	for want, layer := range map[string][]byte{
		`"../a.yaml" in the artifact: the path leads outside`: packed(tar.Header{Name: "../a.yaml"}),
		`"/a.yaml" in the artifact: the path leads outside`:   packed(tar.Header{Name: "/a.yaml"}),
		"an artifact cannot hold links":                       packed(tar.Header{Name: "a.yaml", Typeflag: tar.TypeSymlink, Linkname: "b.yaml"}),
		"the path is there twice":                             packed(tar.Header{Name: "a.yaml"}, tar.Header{Name: "./a.yaml"}),
		"one of its folders is a file":                        packed(tar.Header{Name: "a"}, tar.Header{Name: "a/b"}),
		"past a limit: the path has more than":                packed(tar.Header{Name: strings.Repeat("a/", 70) + "b"}),
		"past a limit: more than 100000 files":                packed(crowd...),
		"past a limit: the artifact has more than 128 MiB":    packed(tar.Header{Name: "a", Size: 129 << 20}),
		"not a whole .tar.gz archive":                         packed(tar.Header{Name: "a", Size: 1 << 20}),
	} {
		if artifact, err := pull(layer); artifact != nil || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
