package release

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	helm "helm.sh/helm/v4/pkg/release/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/thole-dev/thole"
)

// What Helm puts on every object of a release. It changes or deletes no object without them.
const (
	nameAnnotation      = "meta.helm.sh/release-name"
	namespaceAnnotation = "meta.helm.sh/release-namespace"
	managedByLabel      = "app.kubernetes.io/managed-by"
)

// helmManager is the field manager of Helm's command.
const helmManager = "helm"

// helmManagers adds Flux's, which runs Helm's code under a name of its own.
var helmManagers = []string{helmManager, "helm-controller"}

const (
	recordType = "helm.sh/release.v1"
	// maxRecord bounds what one Secret may unpack to. Real records have a few megabytes.
	maxRecord = 128 << 20
)

// A record is one revision of a release as Helm stores it: JSON, compressed and in base64, in a Secret.
type record struct {
	helm.Release
	secret metav1.ObjectMeta
	memo   memo
}

// readRecords returns a release's revisions, oldest first.
func readRecords(ctx context.Context, c *thole.Client, namespace, name string) ([]*record, error) {
	selector, err := labels.ValidatedSelectorFromSet(labels.Set{"owner": "helm", "name": name})
	if err != nil {
		return nil, nil // Helm could not have stored a release of such a name.
	}
	list, err := thole.For[corev1.Secret](c).In(namespace).List(ctx, thole.LabelSelector(selector))
	if err != nil {
		return nil, fmt.Errorf("read Helm's record of %s: %w", name, err)
	}
	var records []*record
	for _, secret := range list.Items {
		r, err := decodeRecord(secret)
		if err != nil {
			return nil, fmt.Errorf("the Secret %s/%s is no record of Helm's that can be read: %w", namespace, secret.Name, err)
		}
		records = append(records, r)
	}
	slices.SortFunc(records, func(a, b *record) int { return cmp.Compare(a.Version, b.Version) })
	readMemos(records)
	return records, nil
}

// HelmVersions returns the chart's version in each revision that Helm has of a release, oldest first.
func HelmVersions(ctx context.Context, c *thole.Client, namespace, name string) ([]string, error) {
	records, err := readRecords(ctx, c, namespace, name)
	versions := make([]string, len(records))
	for i, r := range records {
		versions[i] = r.Chart.Metadata.Version
	}
	return versions, err
}

func decodeRecord(secret *corev1.Secret) (*record, error) {
	text, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(secret.Data["release"])))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(text, maxRecord+1))
	r := &record{secret: secret.ObjectMeta}
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxRecord:
		return nil, fmt.Errorf("it unpacks to more than %d MiB", maxRecord>>20)
	case json.Unmarshal(data, &r.Release) != nil: // The decoder's message could quote a value.
		return nil, errors.New("it is not a release in JSON")
	case r.Info == nil || r.Chart == nil || r.Chart.Metadata == nil || r.Version < 1:
		return nil, errors.New("it lacks its chart, its status or its number")
	case slices.Contains(r.Hooks, nil) || slices.Contains(r.Chart.Templates, nil) || slices.Contains(r.Chart.Files, nil):
		return nil, errors.New("it has a hook or a file that is null")
	}
	return r, nil
}

// encodeRecord returns the Secret that Helm would store.
func encodeRecord(r *helm.Release) (*corev1.Secret, error) {
	var packed bytes.Buffer
	text, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // The level is valid.
	if err := errors.Join(json.NewEncoder(text).Encode(r), text.Close()); err != nil {
		return nil, err
	}
	data := base64.StdEncoding.AppendEncode(nil, packed.Bytes())
	if len(data) > corev1.MaxSecretSize {
		return nil, fmt.Errorf("revision %d takes %d bytes: %w", r.Version, len(data), ErrTooLarge)
	}
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("sh.helm.release.v1.%s.v%d", r.Name, r.Version),
			Labels: map[string]string{
				"owner": "helm", "name": r.Name, "status": r.Info.Status.String(), "version": strconv.Itoa(r.Version),
				"createdAt": strconv.FormatInt(time.Now().Unix(), 10),
			},
		},
		Type: recordType, Data: map[string][]byte{"release": data},
	}, nil
}

// text returns the objects and the hooks as one stream.
func (r *record) text() string {
	documents := []string{r.Manifest}
	for _, hook := range r.Hooks {
		documents = append(documents, hook.Manifest)
	}
	return strings.Join(documents, "\n---\n")
}
