package chart

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sync/errgroup"
	helm "helm.sh/helm/v4/pkg/chart/v2"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/internal/document"
	"github.com/thole-dev/thole/manifest/internal/textfield"
)

const hookAnnotation = "helm.sh/hook"

// hookEvents are those that Helm knows. It leaves out an object that names another, such as Helm 2's crd-install.
var hookEvents = []string{
	"pre-install", "post-install", "pre-upgrade", "post-upgrade", "pre-rollback", "post-rollback",
	"pre-delete", "post-delete", "test", "test-success",
}

// object is one that a chart has given, before package manifest checks it.
type object struct {
	unstructured.Unstructured
	source manifest.Source
	inCRDs bool
}

// output is the text that a template gives, or a file of a crds folder.
type output struct {
	templateFile
	text   string
	inCRDs bool
	// templated is set if it comes straight from a template.
	templated bool
}

// piece is one document of an output, and what comes of reading it.
type piece struct {
	*output
	part     document.Part
	objects  []*object
	warnings []Warning
	err      error
}

func (r *rendering) readCRDs(top *helm.Chart) ([]*object, error) {
	if r.SkipCRDs {
		return nil, nil
	}
	objects, err := r.read(r.crdFiles(top))
	for _, o := range objects {
		if o.GroupVersionKind().GroupKind() != builtin.CRD {
			continue
		}
		for _, version := range crd.Served(o.Object) {
			r.defined = append(r.defined, version.Kind.APIVersion(), version.Kind.APIVersion()+"/"+version.Kind.Kind)
		}
	}
	return objects, err
}

func (r *rendering) crdFiles(c *helm.Chart) []*output {
	var files []*output
	for _, own := range (&helm.Chart{Files: c.Files}).CRDObjects() {
		files = append(files, &output{templateFile: templateFile{source: r.nodeOf(c).place(own.Name)}, text: string(own.File.Data), inCRDs: true})
	}
	for _, dependency := range c.Dependencies() {
		files = append(files, r.crdFiles(dependency)...)
	}
	return files
}

// readOutputs returns the objects of the templates in Helm's order: by kind, and then by the name of the template.
func (r *rendering) readOutputs(texts map[string]string) ([]*object, error) {
	var outputs []*output
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		// Helm puts a line break after each output, which shows in a block that keeps its last ones (|+).
		outputs = append(outputs, &output{templateFile: r.templates[name], text: texts[name] + "\n", templated: true})
	}
	objects, err := r.read(outputs)
	rank := map[string]int{}
	for i, kind := range releaseutil.InstallOrder {
		rank[kind] = i - len(releaseutil.InstallOrder)
	}
	slices.SortStableFunc(objects, func(a, b *object) int {
		return cmp.Or(cmp.Compare(rank[a.GetKind()], rank[b.GetKind()]), cmp.Compare(a.GetKind(), b.GetKind()))
	})
	return slices.DeleteFunc(objects, r.isUnknownHook), err
}

func (r *rendering) isUnknownHook(o *object) bool {
	events, isHook := o.hook()
	for event := range strings.SplitSeq(events, ",") {
		if event = strings.ToLower(strings.TrimSpace(event)); isHook && !slices.Contains(hookEvents, event) {
			r.warn(o.source, "%s %s is left out, as with Helm, which knows no hook %q", o.GetKind(), o.GetName(), event)
			return true
		}
	}
	return false
}

func (o *object) hook() (events string, isHook bool) {
	annotations := nested.Map(o.Object, "metadata", "annotations")
	_, isHook = annotations[hookAnnotation]
	return nested.Text(annotations, hookAnnotation), isHook
}

// inheritHook makes a hook of an item of a List that is one. Helm goes by the annotations of the document.
func (o *object) inheritHook(document any) {
	list, _ := document.(map[string]any)
	annotations := nested.Map(list, "metadata", "annotations")
	if _, isHook := annotations[hookAnnotation]; !isHook {
		return
	}
	annotations = maps.Clone(annotations)
	maps.DeleteFunc(annotations, func(key string, _ any) bool { return !strings.HasPrefix(key, hookAnnotation) })
	o.Object = MergeValues(o.Object, map[string]any{"metadata": map[string]any{"annotations": annotations}})
}

// read cuts the outputs into documents where Helm does, and parses those on all cores.
func (r *rendering) read(outputs []*output) ([]*object, error) {
	var budget document.Budget
	var pieces []*piece
	for _, out := range outputs {
		err := budget.SpendBytes(len(out.text))
		if err == nil {
			out.text, err = document.Decode([]byte(out.text))
		}
		if err != nil {
			return nil, out.fail(err)
		}
		documents := releaseutil.SplitManifests(out.text)
		rest, line := out.text, 1
		for i := range len(documents) {
			text := documents[fmt.Sprintf("manifest-%d", i)]
			before, after, _ := strings.Cut(rest, text)
			line += strings.Count(before, "\n")
			part := document.Part{Text: text, Line: line}
			// Helm 3 to 4.2, on which charts were tested, drop the white space before a template's ---.
			if out.templated && after != "" {
				part.Text = strings.TrimRightFunc(text, unicode.IsSpace) + "\n"
			}
			pieces = append(pieces, &piece{output: out, part: part})
			rest, line = after, line+strings.Count(text, "\n")
		}
	}
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for _, p := range pieces {
		workers.Go(func() error {
			if p.err = p.parse(&budget); errors.Is(p.err, manifest.ErrLimit) {
				return p.err
			}
			return nil
		})
	}
	if err := workers.Wait(); err != nil {
		return nil, err
	}
	var objects []*object
	var errs []error
	for _, p := range pieces {
		objects, errs = append(objects, p.objects...), append(errs, p.err)
		for _, w := range p.warnings {
			r.warn(w.Source, "%s", w.Text)
		}
	}
	return objects, errors.Join(errs...)
}

func (p *piece) parse(budget *document.Budget) error {
	docs, err := p.part.Parse(budget)
	if err != nil {
		var value any
		asJSON, helmErr := yaml.YAMLToJSON([]byte(p.part.Text))
		if errors.Is(err, manifest.ErrLimit) || helmErr != nil || kjson.Unmarshal(asJSON, &value) != nil {
			return p.fail(err)
		}
		source, cause := p.place(err)
		p.warnings = append(p.warnings, Warning{source, cause.Error() + " (read as Helm reads it)"})
		docs = []document.Document{{Value: value, Line: p.part.Line}}
	}
	locator := document.NewLocator(p.part)
	for i, doc := range docs {
		for _, item := range doc.Items() {
			fields, isMap := item.Value.(map[string]any)
			if item.Value == nil || isMap && len(fields) == 0 {
				continue
			} else if !isMap {
				return p.fail(&document.Error{Line: doc.Line, Err: errors.New("not a Kubernetes object")})
			}
			o := &object{Unstructured: unstructured.Unstructured{Object: fields}, source: p.source, inCRDs: p.inCRDs}
			if len(item.Path) > 0 {
				o.inheritHook(doc.Value)
			}
			if p.inCRDs {
				o.source.Line = cmp.Or(item.Line, doc.Line)
			}
			for _, m := range textfield.Misfits(&o.Unstructured) {
				path := slices.Concat(item.Path, m.Keys())
				m.Mend(&o.Unstructured, locator.Spelling(i, path, m.Value))
				source, _ := p.place(&document.Error{Line: locator.Line(i, path)})
				p.warnings = append(p.warnings, Warning{source, fmt.Sprintf("%s: %s lacks its quotes, and is taken as text", o.GetKind(), m.Field())})
			}
			p.objects = append(p.objects, o)
		}
	}
	return nil
}

func (o *output) fail(err error) error { return errorAt(o.place(err)) }

// place returns where in the chart an error in the output comes from.
func (o *output) place(err error) (manifest.Source, error) {
	source := o.source
	inText, ok := errors.AsType[*document.Error](err)
	switch {
	case !ok:
		return source, err
	case o.inCRDs:
		source.Line = inText.Line
		return source, inText.Err
	}
	source.Line = o.templateLine(inText.Line)
	return source, fmt.Errorf("line %d of its output: %w", inText.Line, inText.Err)
}

// templateLine returns the one line of the template that starts with the same key as this line of the output, or else 0.
func (o *output) templateLine(number int) int {
	lines := strings.SplitN(o.text, "\n", number+1)
	if number < 1 || number > len(lines) {
		return 0
	}
	found := 0
	for i, line := range bytes.Split(o.templateFile.text, []byte("\n")) {
		literal, _, _ := bytes.Cut(bytes.TrimRight(line, "\r"), []byte("{{"))
		if bytes.Contains(literal, []byte(":")) && strings.HasPrefix(lines[number-1], string(literal)) {
			if found != 0 {
				return 0
			}
			found = i + 1
		}
	}
	return found
}

// collect puts the objects into the outcome. Helm applies an object that is given twice, so that the later one wins.
func (r *rendering) collect(objects []*object) error {
	first := map[[4]string]*object{}
	objects = slices.DeleteFunc(objects, func(o *object) bool {
		if _, isHook := o.hook(); isHook || o.GetName() == "" {
			return false
		}
		key := [4]string{o.GroupVersionKind().Group, o.GetKind(), cmp.Or(o.GetNamespace(), r.Namespace), o.GetName()}
		earlier := first[key]
		if earlier == nil {
			first[key] = o
			return false
		}
		// The crds folder of a dependency comes once for each alias.
		if !o.inCRDs || o.source != earlier.source {
			r.warn(o.source, "%s %s is also in %s; this one is used", o.GetKind(), o.GetName(), earlier.source)
		}
		earlier.Object, earlier.source = o.Object, o.source
		return true
	})
	for _, o := range objects {
		text, err := json.Marshal(o.Object)
		if err != nil {
			return errorAt(o.source, err)
		}
		r.Objects = append(r.Objects, rendered{manifest.Rendered{Source: o.source, JSON: string(text)}, o.inCRDs})
	}
	return nil
}
