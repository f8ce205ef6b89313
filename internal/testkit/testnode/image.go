package testnode

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// Busybox is an image that every node has. Its default command sleeps.
const Busybox = "thole.invalid/busybox:1"

// An Image is [Busybox] with more files.
type Image struct {
	// Name is the full reference, such as "thole.invalid/thole:test". Pods
	// need imagePullPolicy IfNotPresent or Never if the tag is "latest".
	Name string
	// Files maps absolute paths in the image to files of this machine. The
	// shared libraries that they need come along. PATH is /bin.
	Files map[string]string
	// Entrypoint, if set, takes the place of the default command.
	Entrypoint []string
}

// Load builds an image and puts it on the node.
func (n *Node) Load(t testing.TB, image Image) {
	t.Helper()
	if err := n.load(t.Context(), image); err != nil {
		t.Fatal(err)
	}
}

func (n *Node) load(ctx context.Context, image Image) error {
	layer, err := n.layer(ctx, image.Files)
	if err != nil {
		return fmt.Errorf("build image %s: %w", image.Name, err)
	}
	command := `"Cmd": ["sleep", "2147483647"]`
	if len(image.Entrypoint) > 0 {
		words, _ := json.Marshal(image.Entrypoint) // Strings always encode.
		command = `"Entrypoint": ` + string(words)
	}
	config := fmt.Sprintf(`{"architecture": %q, "os": "linux", "config": {"Env": ["PATH=/bin"], %s},
		"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, command, sha256.Sum256(layer))
	index := fmt.Sprintf(`[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, image.Name)

	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	err = errors.Join(addFile(w, "manifest.json", []byte(index)), addFile(w, "config.json", []byte(config)), addFile(w, "layer.tar", layer), w.Close())
	if err != nil {
		return fmt.Errorf("build image %s: %w", image.Name, err)
	}
	// The import is unpacked by containerd itself, in the node's mount namespace.
	cmd := n.ctr(ctx, "images", "import", "-")
	cmd.Stdin = &archive
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("import image %s: %w: %s", image.Name, err, out)
	}
	return nil
}

func (n *Node) ctr(ctx context.Context, args ...string) *exec.Cmd {
	socket := filepath.Join(n.dir, "containerd.sock")
	return exec.CommandContext(ctx, n.programs.ctr, append([]string{"--address", socket, "--namespace", "k8s.io"}, args...)...)
}

func (n *Node) layer(ctx context.Context, extra map[string]string) ([]byte, error) {
	given := map[string]string{"/bin/busybox": n.programs.busybox}
	maps.Copy(given, extra)
	files := maps.Clone(given)
	for _, source := range given {
		for _, library := range sharedLibraries(ctx, source) {
			files[library] = library
		}
	}
	applets, err := exec.CommandContext(ctx, n.programs.busybox, "--list").Output()
	if err != nil {
		return nil, fmt.Errorf("list the commands of busybox: %w", err)
	}

	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	errs := []error{w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777})}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		data, err := os.ReadFile(files[path])
		errs = append(errs, err, addFile(w, strings.TrimPrefix(path, "/"), data))
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if files["/bin/"+applet] == "" {
			errs = append(errs, w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox", Mode: 0o777}))
		}
	}
	errs = append(errs, w.Close())
	return layer.Bytes(), errors.Join(errs...)
}

// sharedLibraries returns nothing for a file that is no dynamic program.
func sharedLibraries(ctx context.Context, program string) []string {
	out, err := exec.CommandContext(ctx, "ldd", program).Output()
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(strings.Fields(string(out)), func(word string) bool { return !filepath.IsAbs(word) })
}

func addFile(w *tar.Writer, name string, data []byte) error {
	if err := w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(data))}); err != nil {
		return err
	}
	_, err := w.Write(data)
	return err
}
