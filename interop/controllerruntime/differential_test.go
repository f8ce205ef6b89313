package controllerruntime_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/diff"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

var (
	podKind       = corev1.SchemeGroupVersion.WithKind("Pod")
	roleKind      = rbacv1.SchemeGroupVersion.WithKind("ClusterRole")
	comparedKinds = []schema.GroupVersionKind{configMapKind, podKind, widgetKind, roleKind}
)

// differential makes random writes, and compares pairs of caches whenever they have come to rest.
type differential struct {
	*fixture
	*rand.Rand
	namespaces []string
	pairs      []*pair
	outcomes   map[string]int
}

// pair is controller-runtime's cache and ours, with the same options.
type pair struct {
	name         string
	theirs, ours ctrl.Manager
	handlers     []handlerPair
}

type handlerPair struct {
	gvk          schema.GroupVersionKind
	form         form
	theirs, ours *recorder
}

func pick[T any](d *differential, choices ...T) T { return choices[d.IntN(len(choices))] }

func selector(text string) labels.Selector { return testkit.Must(labels.Parse(text)) }

// It does not run in parallel, since some of its caches hold the whole cluster.
func TestAnswersErrorsAndEventsEqualControllerRuntimes(t *testing.T) {
	d := &differential{fixture: setUp(t), Rand: rand.New(rand.NewPCG(uint64(testkit.Size(t, "THOLE_SEED", 1)), 0)), outcomes: map[string]int{}}
	for _, suffix := range []string{"-a", "-b", "-c"} {
		d.namespaces = append(d.namespaces, d.ns+suffix)
		d.check(d.other.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: d.ns + suffix}}))
		d.check(d.other.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: d.ns + suffix, Name: "default"}}))
	}
	for range 40 {
		d.write(d.other)
	}
	writers := []client.Client{d.other}
	for name, options := range d.variants() {
		d.pairs = append(d.pairs, d.startPair(name, options))
	}
	slices.SortFunc(d.pairs, func(a, b *pair) int { return strings.Compare(a.name, b.name) })
	for _, p := range d.pairs {
		writers = append(writers, p.ours.GetClient())
	}

	const rounds = 4
	for round := range rounds {
		resume := func() {}
		if round >= rounds/2 {
			resume = d.proxy.StallOpen(faultproxy.Watches)
		}
		for range testkit.Size(t, "THOLE_OPERATIONS", 400) / rounds {
			d.write(pick(d, writers...))
		}
		if round == rounds-1 {
			d.proxy.ExpireOpen(faultproxy.Watches)
		}
		resume()
		d.rest()
		for _, p := range d.pairs {
			for range 250 {
				d.compareRead(p)
			}
			for _, h := range p.handlers {
				// Once a watch has been lost, the caches tell the same difference in other ways.
				d.compareEvents(p, h, round < rounds-1)
			}
		}
		if t.Failed() {
			t.Fatalf("in round %d", round)
		}
	}
	t.Log(d.outcomes)
	for _, outcome := range []string{"written", "found", "not found", "items", "no items", "refused", "add", "update", "delete", "tombstone"} {
		if d.outcomes[outcome] < 10 {
			t.Errorf("the outcome %q came only %d times", outcome, d.outcomes[outcome])
		}
	}
}

// variants select every object that rest writes in the first two namespaces.
func (d *differential) variants() map[string]cache.Options {
	a, b := d.namespaces[0], d.namespaces[1]
	mark := func(text string) func(any) (any, error) {
		return func(in any) (any, error) {
			object := in.(client.Object)
			relabelled := labels.Merge(object.GetLabels(), labels.Set{"mark": text})
			delete(relabelled, "size")
			object.SetLabels(relabelled)
			return object, nil
		}
	}
	return map[string]cache.Options{
		"everything": {DefaultNamespaces: map[string]cache.Config{}},
		"selectors": {
			DefaultNamespaces: map[string]cache.Config{}, DefaultLabelSelector: selector("color in (red, green)"),
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject: map[client.Object]cache.ByObject{
				&Widget{}:             {Field: fields.ParseSelectorOrDie("status.phase!=Failed"), Label: labels.Everything()},
				&corev1.Pod{}:         {Field: fields.ParseSelectorOrDie("status.phase!=Running,metadata.name!=n1")},
				&rbacv1.ClusterRole{}: {Label: selector("size"), Transform: mark("role"), UnsafeDisableDeepCopy: new(true)},
			},
		},
		"namespaces": {
			DefaultNamespaces:    map[string]cache.Config{a: {Transform: mark("a")}, b: {LabelSelector: selector("color!=blue")}},
			DefaultLabelSelector: selector("color"),
			ByObject: map[client.Object]cache.ByObject{
				&corev1.Pod{}: {Label: selector("size!=2")},
				&Widget{}: {Transform: mark("widget"), Namespaces: map[string]cache.Config{
					b: {}, cache.AllNamespaces: {LabelSelector: selector("size"), Transform: mark("others")},
				}},
			},
		},
	}
}

func (d *differential) startPair(name string, options cache.Options) *pair {
	p := &pair{name: name, theirs: testkit.Must(ctrl.NewManager(d.proxy.RESTConfig(), d.options(options))), ours: d.manager(options)}
	index := func(field string, values client.IndexerFunc) {
		for _, h := range p.handlers {
			for _, mgr := range []ctrl.Manager{p.theirs, p.ours} {
				d.check(mgr.GetFieldIndexer().IndexField(d.Context(), h.form.object(h.gvk, client.ObjectKey{}), field, values))
			}
		}
	}
	for _, gvk := range comparedKinds {
		for _, form := range forms {
			example := form.object(gvk, client.ObjectKey{})
			p.handlers = append(p.handlers, handlerPair{gvk, form, d.record(p.theirs.GetCache(), example), d.record(p.ours.GetCache(), example)})
		}
	}
	index("color", func(o client.Object) []string { return []string{o.GetLabels()["color"]} })
	d.start(p.theirs)
	d.start(p.ours)
	index("tags", func(o client.Object) []string { return strings.Fields(o.GetAnnotations()["tags"]) })
	return p
}

func (d *differential) randomKey(gvk schema.GroupVersionKind) client.ObjectKey {
	key := client.ObjectKey{Namespace: pick(d, d.namespaces...), Name: fmt.Sprint("n", d.IntN(4))}
	if gvk == roleKind {
		key.Namespace = ""
	}
	return key
}

func (d *differential) newObject(gvk schema.GroupVersionKind, key client.ObjectKey) client.Object {
	object := typed.object(gvk, key)
	object.SetLabels(map[string]string{"color": pick(d, "red", "green", "blue"), pick(d, "size", "other"): pick(d, "1", "2")})
	object.SetAnnotations(map[string]string{"tags": pick(d, "x", "x y", "y y z", "")})
	switch object := object.(type) {
	case *corev1.ConfigMap:
		object.Data, object.BinaryData = map[string]string{"text": "<é>\n"}, map[string][]byte{"bytes": {0, byte(d.Uint32())}}
	case *corev1.Pod:
		object.Spec = podSpec()
		object.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"cpu": resource.MustParse("1.5"), "memory": resource.MustParse("1Gi")}
	case *Widget:
		object.Spec.Replicas, object.Spec.Parts = d.Int32N(3), pick(d, nil, []string{"bolt", ""})
	}
	return object
}

func asUnstructured(object client.Object) *unstructured.Unstructured {
	u := &unstructured.Unstructured{Object: testkit.Must(runtime.DefaultUnstructuredConverter.ToUnstructured(object))}
	u.SetGroupVersionKind(kindOf(object))
	return u
}

func (d *differential) write(c client.Client) {
	ctx, gvk := d.Context(), pick(d, comparedKinds...)
	key := d.randomKey(gvk)
	target, fresh := pick(d, forms...).object(gvk, key), d.newObject(gvk, key)
	var err error
	switch d.IntN(12) {
	case 0, 1, 2:
		err = c.Create(ctx, pick[client.Object](d, fresh, asUnstructured(fresh)))
	case 3:
		err = c.Apply(ctx, client.ApplyConfigurationFromUnstructured(asUnstructured(fresh)), client.FieldOwner("test"), client.ForceOwnership)
	case 4:
		if target = typed.object(gvk, key); d.other.Get(ctx, key, target) == nil {
			target.SetAnnotations(fresh.GetAnnotations())
			err = c.Update(ctx, target)
		}
	case 5, 6:
		err = c.Patch(ctx, target, mergePatch(`{"metadata":{"labels":{%q:%s}}}`, pick(d, "color", "size"), pick(d, `"red"`, `"blue"`, `"2"`, "null")))
	case 7:
		err = c.Patch(ctx, target, mergePatch(`{"metadata":{"finalizers":%s}}`, pick(d, `["example.com/hold"]`, "null", "null")))
	case 8:
		err = c.Status().Patch(ctx, target, mergePatch(`{"status":{"phase":%q}}`, pick(d, "Running", "Failed", "Pending")))
	case 9, 10:
		err = c.Delete(ctx, target, pick(d, nil, nil, nil, []client.DeleteOption{client.DryRunAll})...)
	default:
		err = c.DeleteAllOf(ctx, target, client.InNamespace(key.Namespace), client.MatchingLabels{"color": "blue"})
	}
	switch {
	case err == nil:
		d.outcomes["written"]++
	case !apierrors.IsNotFound(err) && !apierrors.IsAlreadyExists(err) && !apierrors.IsInvalid(err):
		d.Fatal(err)
	}
}

// rest writes one more object for each informer, and waits until every handler has had it.
func (d *differential) rest() {
	var waits []func()
	for _, gvk := range comparedKinds {
		for _, namespace := range d.namespaces {
			marker := d.newObject(gvk, client.ObjectKey{Namespace: namespace})
			marker.SetGenerateName("rest-")
			marker.SetLabels(map[string]string{"color": "red", "size": "1"})
			d.check(d.other.Create(d.Context(), marker))
			arrived := func(s seen) bool { return s.object().GetUID() == marker.GetUID() }
			for _, p := range d.pairs {
				for _, h := range p.handlers {
					if h.gvk == gvk && (p.name != "namespaces" || namespace != d.namespaces[2] || gvk == widgetKind) {
						waits = append(waits, func() {
							h.theirs.await(d.T, "their cache is at rest", arrived)
							h.ours.await(d.T, "our cache is at rest", arrived)
						})
					}
				}
			}
		}
	}
	for _, wait := range waits {
		wait()
	}
}

func (d *differential) equal(what string, ours, theirs any) {
	d.Helper()
	if !reflect.DeepEqual(ours, theirs) {
		d.Fatalf("%s differs; - theirs, + ours:\n%s", what, diff.Diff(theirs, ours))
	}
}

func (d *differential) compareRead(p *pair) {
	gvk, form := pick(d, comparedKinds...), pick(d, forms...)
	if d.IntN(50) == 0 {
		gvk, form = gvk.GroupVersion().WithKind("Unknown"), pick(d, untyped, metadata)
	}
	read := d.compareList
	if d.IntN(3) == 0 {
		read = d.compareGet
	}
	d.outcomes[read(p, gvk, form)]++
}

func (d *differential) equalErrors(what string, ours, theirs error) {
	d.Helper()
	d.equal(what+": the error", fmt.Sprintf("%T %[1]v", ours), fmt.Sprintf("%T %[1]v", theirs))
}

func (d *differential) compareGet(p *pair, gvk schema.GroupVersionKind, form form) (outcome string) {
	key := d.randomKey(gvk)
	key.Namespace = pick(d, key.Namespace, key.Namespace, key.Namespace, "", "elsewhere")
	// What the object held before must not show through.
	theirs := form.object(gvk, client.ObjectKey{Name: "left-over"})
	theirs.SetFinalizers([]string{"left-over"})
	ours := theirs.DeepCopyObject().(client.Object)
	what := fmt.Sprintf("%s: get %s %s %s", p.name, form, gvk.Kind, key)
	err := p.theirs.GetClient().Get(d.Context(), key, theirs)
	d.equalErrors(what, p.ours.GetClient().Get(d.Context(), key, ours), err)
	if p.name == "selectors" && gvk == roleKind {
		ours, theirs = withoutKind(ours, form), withoutKind(theirs, form)
	}
	d.equal(what, ours, theirs)
	switch {
	case err == nil:
		return "found"
	case apierrors.IsNotFound(err):
		return "not found"
	}
	return "refused"
}

func (d *differential) compareList(p *pair, gvk schema.GroupVersionKind, form form) (outcome string) {
	options := &client.ListOptions{Namespace: pick(d, "", "", "elsewhere", d.namespaces[0], d.namespaces[1], d.namespaces[2])}
	if text := pick(d, "", "", "", "color=red", "size", "!size", "color notin (red),size>1", "mark=a"); text != "" {
		options.LabelSelector = selector(text)
	}
	if d.IntN(2) == 0 {
		options.FieldSelector = fields.ParseSelectorOrDie(pick(d,
			"color=red", "color==blue", "color=", "tags=y", "color=red,tags=x", "tags=x,tags=y", "", "color!=red", "absent=1", "color=red,unknown=1"))
	}
	if options.Namespace == "" && gvk.Kind != "Widget" && options.FieldSelector == nil && options.LabelSelector == nil {
		options.LabelSelector = selector("color") // It leaves out the cluster's own objects, which are many.
	}
	if options.Limit = pick[int64](d, 0, 0, 0, 1, 3); d.IntN(30) == 0 && gvk.Kind != "Unknown" {
		options.Continue = "token"
	}
	theirs, ours := form.list(gvk), form.list(gvk)
	what := fmt.Sprintf("%s: list %s %s with %+v", p.name, form, gvk.Kind, options)
	err := p.theirs.GetClient().List(d.Context(), theirs, options)
	d.equalErrors(what, p.ours.GetClient().List(d.Context(), ours, options), err)
	if err != nil {
		return "refused"
	}
	d.equal(what+": the count", len(itemsOf(ours)), len(itemsOf(theirs)))
	d.equal(what+": the token", ours.GetContinue(), theirs.GetContinue())

	// Their order is random, and so is what a limit leaves.
	options.Limit = 0
	d.check(p.theirs.GetClient().List(d.Context(), theirs, options))
	want := map[client.ObjectKey]client.Object{}
	for _, item := range itemsOf(theirs) {
		want[client.ObjectKeyFromObject(item)] = item
	}
	for _, item := range itemsOf(ours) {
		key := client.ObjectKeyFromObject(item)
		if p.name == "selectors" && gvk == roleKind && want[key] != nil {
			item, want[key] = withoutKind(item, form), withoutKind(want[key], form)
		}
		d.equal(what, item, want[key])
		delete(want, key)
	}
	if len(itemsOf(ours)) == 0 {
		return "no items"
	}
	return "items"
}

// withoutKind is for objects that were not copied. Whether theirs have a kind depends on how the server sent the first list.
func withoutKind(object client.Object, form form) client.Object {
	if form == typed {
		object = object.DeepCopyObject().(client.Object)
		object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
	return object
}

// replay returns the state that a handler's events lead to, and each object's events.
func (d *differential) replay(h handlerPair, r *recorder) (state map[string]client.Object, history map[string][]seen) {
	state, history = map[string]client.Object{}, map[string][]seen{}
	for _, s := range r.all() {
		key := client.ObjectKeyFromObject(s.object()).String()
		for _, object := range []*client.Object{&s.old, &s.new} {
			if *object != nil {
				*object = withoutKind(*object, h.form)
			}
		}
		if r == h.ours {
			d.outcomes[s.what]++
			if s.what == "delete" {
				d.equal("whether "+key+" was there to delete", state[key] != nil, true)
			} else {
				d.equal("the old "+key+" of an event "+s.what, s.old, state[key])
			}
		}
		if history[key], state[key] = append(history[key], s), s.new; s.new == nil {
			delete(state, key)
		}
	}
	return state, history
}

func (d *differential) compareEvents(p *pair, h handlerPair, eventByEvent bool) {
	what := fmt.Sprintf("%s: the handler of %s %s", p.name, h.form, h.gvk.Kind)
	theirs, theirHistory := d.replay(h, h.theirs)
	ours, ourHistory := d.replay(h, h.ours)
	d.equal(what+": the state", ours, theirs)
	if eventByEvent {
		d.equal(what+": the keys", slices.Sorted(maps.Keys(ourHistory)), slices.Sorted(maps.Keys(theirHistory)))
		for key := range ourHistory {
			d.equal(what+": the events of "+key, ourHistory[key], theirHistory[key])
		}
	}
}
