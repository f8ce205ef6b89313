package apps

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
)

// planned is what a walk knows of the objects that applying the repository would create.
type planned struct {
	data map[ID]*declaration
	// settled has the objects that no application is expected to declare any more.
	settled map[ID]bool
}

// errPending comes with a MissingError while the object may yet be declared, so that even an optional one is not done without.
var errPending = errors.New("other applications have yet to be expanded")

func pending(id ID) error { return fmt.Errorf("%w so far: %w", &MissingError{ID: id}, errPending) }

// isAbsent reports whether the error says for certain that the object is not there.
func isAbsent(err error) bool {
	_, missing := errors.AsType[*MissingError](err)
	return missing && !errors.Is(err, errPending)
}

func (x *expanding) client(account Account) (*thole.Client, error) {
	x.Reads.Cluster = true
	return x.env.Client(account)
}

// declaredAlready returns a source or an AppProject if an application has declared it, and else nil.
func (x *expanding) declaredAlready(id ID) *declaration {
	x.noteRead(id)
	return cmp.Or(x.own[id], x.env.Declared.get(id))
}

// declaration finds a source or an AppProject in the repository, or else in the cluster.
func (x *expanding) declaration(ctx context.Context, id ID) (*declaration, error) {
	if d := x.declaredAlready(id); d != nil {
		x.secrets.add(d.secrets...)
		x.sources[id] = d.spec
		return d, nil
	}
	kind, served := declaredKinds[id.Kind]
	switch {
	case x.env.Pending && (x.env.planned == nil || !x.env.planned.settled[id]):
		return nil, pending(id)
	case x.preview() || !served:
		return nil, &MissingError{ID: id, noCluster: x.preview()}
	}
	// Flux and Argo CD read these with their own rights too.
	c, err := x.client(Account{})
	if err != nil {
		return nil, err
	}
	live, err := getLive(ctx, c, kind, id)
	if err != nil || live == nil {
		return nil, cmp.Or(err, error(&MissingError{ID: id}))
	}
	d := x.declarationsIn(manifest.Object{Unstructured: live, Source: manifest.Source{File: "<cluster>"}})[0]
	return d, nil
}

// getLive returns nil if the cluster has no such object, or no such kind.
func getLive(ctx context.Context, c *thole.Client, kind declaredKind, id ID) (*unstructured.Unstructured, error) {
	gvk := schema.GroupVersionKind{Group: kind.group, Version: kind.version, Kind: id.Kind}
	live, err := thole.ForGVK[unstructured.Unstructured](c, gvk).In(id.Namespace).Get(ctx, id.Name)
	if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		return nil, nil
	}
	return live, err
}

// decodeDeclared reads a declaration's spec, and names the declaration in its faults.
func decodeDeclared(d *declaration, into checked) error { return d.fault(decode(d.spec, into)) }

func (d *declaration) fault(err error) error {
	if err == nil {
		return nil
	}
	return placed(d.source, fmt.Errorf("%s: %w", d.ID, err))
}

// data returns the content of a ConfigMap or a Secret, as far as the account may read it.
func (x *expanding) data(ctx context.Context, id ID, account Account) (map[string][]byte, error) {
	x.noteRead(id)
	known := x.own[id]
	if p := x.env.planned; p != nil && known == nil {
		if known = p.data[id]; known == nil && !p.settled[id] {
			return nil, pending(id)
		}
	}
	switch {
	case known != nil && known.encrypted && x.preview():
		return nil, notExpandedf("%s is encrypted, and its key is not at hand", id)
	case known != nil && !known.encrypted && (x.preview() || account.Name == "" || account == known.account):
		x.secrets.add(known.secrets...)
		return known.data, nil
	case x.preview():
		return nil, &MissingError{ID: id, noCluster: true}
	}
	c, err := x.client(account)
	if err != nil {
		return nil, err
	}
	data, version, err := x.liveData(ctx, c, id)
	if err == nil || apierrors.IsNotFound(err) {
		if x.Reads.Versions == nil {
			x.Reads.Versions = map[ID]string{}
		}
		x.Reads.Versions[id] = version
	}
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		return nil, err
	case known != nil && !known.encrypted: // The server has let the account ask.
		x.secrets.add(known.secrets...)
		return known.data, nil
	case err != nil:
		return nil, &MissingError{ID: id}
	}
	return data, nil
}

func (x *expanding) liveData(ctx context.Context, c *thole.Client, id ID) (data map[string][]byte, version string, err error) {
	if id.Kind == kindSecret {
		secret, err := thole.For[corev1.Secret](c).In(id.Namespace).Get(ctx, id.Name)
		if err != nil {
			return nil, "", err
		}
		return secret.Data, secret.ResourceVersion, nil
	}
	configMap, err := thole.For[corev1.ConfigMap](c).In(id.Namespace).Get(ctx, id.Name)
	if err != nil {
		return nil, "", err
	}
	data = map[string][]byte{}
	noted := strings.Split(configMap.Annotations[decrypted.Annotation], ",")
	for key, value := range configMap.Data {
		if data[key] = []byte(value); slices.Contains(noted, decrypted.Field([]string{"data", key})) {
			x.secrets.add(value)
		}
	}
	return data, configMap.ResourceVersion, nil
}

// dataIn returns the ConfigMaps and Secrets among an expansion's objects.
func (e *Expansion) dataIn(objects []manifest.Object) (all []*declaration) {
	for _, o := range objects {
		if o.GetAPIVersion() != "v1" || !slices.Contains([]string{kindConfigMap, kindSecret}, o.GetKind()) {
			continue
		}
		app := e.Application
		d := &declaration{
			ID:      ID{o.GetKind(), cmp.Or(o.GetNamespace(), app.Namespace), o.GetName()},
			account: app.Account, data: map[string][]byte{},
		}
		if d.encrypted = e.standIns && len(o.Decrypted()) > 0; d.Kind == kindConfigMap {
			d.secrets = e.secretsIn(o)
		}
		for _, field := range []string{"data", "stringData"} {
			for key, value := range nested.Map(o.Object, field) {
				text, _ := value.(string)
				if d.data[key] = []byte(text); d.Kind == kindSecret && field == "data" {
					d.data[key], _ = base64.StdEncoding.DecodeString(text) // Applying the Secret reports the fault.
				}
			}
		}
		all = append(all, d)
	}
	return all
}
