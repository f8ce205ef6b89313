package gitops_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
)

func TestWhatCannotBeReadChangesNothingAndNeitherDoItsChildren(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change files
		cause  string
	}{
		"a broken file":              {files{"one/all.yaml": "kind: [unclosed"}, "one/all.yaml"},
		"an emptied file":            {files{"one/all.yaml": "\n", "one/more.yaml": configMap("more", "1")}, "one/all.yaml"},
		"a missing folder":           {files{"one/all.yaml": ""}, "spec.path"},
		"a folder without manifests": {files{"one/all.yaml": "", "one/README.md": "soon"}, "no objects"},
		"a misspelt field":           {files{entry: flux("one", "pth: ./x") + flux("two")}, "pth"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newAppScene(t, files{
				entry: flux("one") + flux("two"), "one/all.yaml": configMap("one", "1") + flux("child"),
				"child/all.yaml": configMap("child", "1"), "two/all.yaml": configMap("two", "1") + configMap("old", "1"),
			})
			r := s.start()
			s.awaitStates(r, "one", "synced", "two", "synced", "child", "synced")
			c.change["child/all.yaml"], c.change["two/all.yaml"] = configMap("child", "2"), configMap("two", "2")
			s.push(c.change)
			s.await("old", absent)
			s.awaitStates(r, "one", "failed", "two", "synced", "child", "waiting")
			s.edit("child", `{"data": {"k": "drift"}}`)
			s.await("child", "1")
			s.eventually("the status says why", func() bool { return strings.Contains(s.statusOf("one").Error, c.cause) })
			r.stop()
			s.fails(s.try(), c.cause)
			s.expect("one", "1", "child", "1", "two", "2", "more", absent)

			s.push(files{entry: flux("two")})
			s.sync()
			s.expect("one", absent, "child", absent, "two", "2")
		})
	}
}

func TestAnEntryPathThatIsBrokenOrEmptyRemovesNothing(t *testing.T) {
	s := newAppScene(t, files{entry: flux("one"), "one/all.yaml": configMap("one", "1")})
	s.sync()
	for _, change := range []files{{entry: "kind: [unclosed"}, {entry: "\n"}, {entry: "# none\n"}, {entry: ""}, {"cluster/kustomization.yaml": "resources: []"}} {
		s.push(change)
		s.fails(s.try(), "Entry $NS/s")
		s.expect("one", "1")
	}
	s.sync(func(o *gitops.Options) { o.AllowEmpty = true })
	s.expect("one", absent)
}

func TestAnApplicationThatLeavesIsPrunedAsItsOwnToolWould(t *testing.T) {
	const claim = "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}\n"
	repository := files{"keeper/all.yaml": configMap("keeper", "1") + flux("kept-child"), "orphaned/all.yaml": configMap("orphaned", "1") + flux("orphaned-child")}
	deleted, staying := []string{"pruned", "deleted", "cascaded", "data"}, []string{"unpruned", "orphaned", "orphaned-child", "kept-child", "marked", "uncascaded"}
	for _, name := range slices.Concat(deleted, staying) {
		if repository[name+"/all.yaml"] == "" {
			repository[name+"/all.yaml"] = configMap(name, "1")
		}
	}
	repository["data/claim.yaml"] = claim
	s := newAppScene(t, withChart("1", repository))
	const automated = "syncPolicy: {automated: {prune: true}}"
	s.push(files{entry: flux("keeper", "prune: false") + flux("pruned") + flux("unpruned", "prune: false") + flux("data") + helmRelease("release") +
		flux("deleted", "prune: false", "deletionPolicy: Delete") + flux("orphaned", "deletionPolicy: Orphan") + s.argo("uncascaded", automated) +
		strings.Replace(flux("marked"), "metadata: {", "metadata: {annotations: {kustomize.toolkit.fluxcd.io/prune: disabled}, ", 1) +
		strings.Replace(s.argo("cascaded", automated), "metadata: {", "metadata: {finalizers: [resources-finalizer.argocd.argoproj.io], ", 1)})
	s.sync()
	s.expect("release", "1", "cascaded", "1")

	s.push(files{entry: flux("keeper", "prune: false"), "keeper/all.yaml": configMap("keeper", "2")})
	s.sync()
	for _, name := range append(deleted, "release") {
		s.expect(name, absent)
	}
	for _, name := range staying {
		s.expectMember(name, s.object(name).UID, "")
	}
	claimed := testkit.Must(thole.For[corev1.PersistentVolumeClaim](s.admin).Get(t.Context(), "data"))
	testkit.Equal(t, "the claim is being deleted", claimed.DeletionTimestamp != nil, false)
	var sets []string
	for _, set := range testkit.Must(apply.ListSets(t.Context(), s.admin, "")) {
		sets = append(sets, set.Name)
	}
	testkit.Equal(t, "sets", fmt.Sprint(sets), "[data keeper s]")
	testkit.Equal(t, "the status", s.statusOf("data").Paused, "it has left the repository")
	s.sync()
	s.expectNoWrites()
}

func TestWhatLeftAKustomizationWhilePruningWasOffIsNeverDeleted(t *testing.T) {
	const automated = "syncPolicy: {automated: {prune: %t}}"
	both := func(name string) string { return configMap(name, "1") + configMap("left-"+name, "1") }
	s := newAppScene(t, files{"flux/all.yaml": both("flux") + configMap("moved", "1"), "removed/all.yaml": both("removed"), "argo/all.yaml": both("argo"), "to/all.yaml": configMap("to", "1")})
	declare := func(prune bool) string {
		return flux("flux", fmt.Sprint("prune: ", prune)) + flux("to") + s.argo("argo", fmt.Sprintf(automated, prune))
	}
	s.push(files{entry: declare(false) + flux("removed", "prune: false", "deletionPolicy: Delete")})
	s.sync()
	uid := s.object("moved").UID
	s.push(files{
		"flux/all.yaml": configMap("flux", "1"), "removed/all.yaml": configMap("removed", "1"), "argo/all.yaml": configMap("argo", "1"), "to/moved.yaml": configMap("moved", "1"),
	})
	s.sync()
	s.sync()
	s.expectNoWrites()

	s.push(files{entry: declare(true)})
	s.sync()
	// Argo CD does go on tracking what it has not pruned.
	s.expect("left-flux", "1", "left-removed", "1", "flux", "1", "removed", absent, "left-argo", absent)
	s.expectMember("moved", uid, "to")
}

func TestAKustomizationWithoutPruningKeepsTheMembersOfTheRevisionThatItIsHeldAt(t *testing.T) {
	s := newAppScene(t, files{entry: flux("one", "prune: false"), "one/all.yaml": configMap("one", "1") + configMap("old", "1")})
	s.sync()
	s.push(files{"one/all.yaml": configMap("one", "2")})
	s.sync()
	testkit.Must(apply.Rollback(t.Context(), s.admin, "one", 1, apply.Options{}))
	s.sync()
	s.sync()
	s.expectNoWrites()
	s.expectMember("old", s.object("old").UID, "one")
}

func TestADeclarationThatCannotBeReadGivesNoLeaveToDelete(t *testing.T) {
	s := newAppScene(t, files{entry: flux("one", "deletionPolicy: Orphan") + flux("two", "prune: false") + flux("three"),
		"one/all.yaml": configMap("one", "1"), "two/all.yaml": configMap("two", "1"), "three/all.yaml": configMap("three", "1")})
	s.sync()
	s.push(files{entry: flux("one", "deletionpolicy: Orphan") + flux("two", "prune: false", "deletionPolicy: orphan") + flux("three", "pth: x")})
	s.fails(s.try(), "spec.deletionpolicy", `"orphan"`)
	s.push(files{entry: configMap("rest", "1")})
	s.sync()
	s.expect("one", "1", "two", "1", "three", absent)
}

func TestAnArgoCDApplicationThatLeavesKeepsItsCRDs(t *testing.T) {
	const definition = `---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.$NS.example}, spec: {group: $NS.example, scope: Namespaced,
  names: {kind: Thing, plural: things}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
`
	s := newAppScene(t, files{"operator/all.yaml": configMap("operator", "1") + definition})
	s.push(files{entry: strings.Replace(s.argo("operator", "syncPolicy: {automated: {}}"), "metadata: {", "metadata: {finalizers: [resources-finalizer.argocd.argoproj.io], ", 1)})
	s.sync()
	s.push(files{entry: configMap("rest", "1")})
	s.sync(func(o *gitops.Options) { o.AllowDataLoss = true })
	s.expect("operator", absent, "thole-set-operator", absent)
	kind := schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}
	kept, err := thole.ForGVK[unstructured.Unstructured](s.admin, kind).Get(t.Context(), s.expand("things.$NS.example"))
	testkit.Check(t, err)
	testkit.Equal(t, "the CRD is being deleted", kept.GetDeletionTimestamp() != nil, false)
}

func TestNothingIsDeployedThatARestartCouldForget(t *testing.T) {
	s := newAppScene(t, files{entry: flux("one"), "one/all.yaml": configMap("one", "1")})
	s.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Writes, func(r faultproxy.Request) bool { return strings.Contains(string(r.Body), "thole-apps-s") })
	s.fails(s.try(), "the list of applications")
	s.expect("one", absent)
	s.proxy.Heal()
	s.sync()

	// A removal that fails is remembered too.
	s.push(files{entry: configMap("rest", "1")})
	s.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.Verb("delete"))
	s.fails(s.try(), "Kustomization $NS/one")
	s.proxy.Heal()
	s.sync()
	s.expect("one", absent)

	s.edit("thole-apps-s", `{"binaryData": {"applications.json.gz": "AAAA"}}`)
	s.fails(s.try(), "configmap/thole-apps-s", "cannot be read")
}

func TestAnObjectThatMovesIsNotDeleted(t *testing.T) {
	t.Parallel()
	moved, rest := configMap("moved", "1"), configMap("from", "1")
	for name, c := range map[string]struct {
		change files
		// mend makes the other application readable or ready.
		mend files
	}{
		"to a neighbour":           {change: files{entry: flux("from") + flux("to"), "from/all.yaml": rest, "to/all.yaml": moved}},
		"to a dependant":           {change: files{entry: flux("from", "wait: true") + flux("to", dependsOn("from")), "from/all.yaml": rest, "to/all.yaml": moved}},
		"to a dependency":          {change: files{entry: flux("from", dependsOn("to")) + flux("to"), "from/all.yaml": rest, "to/all.yaml": moved}},
		"to a child":               {change: files{"from/all.yaml": rest + flux("to"), "to/all.yaml": moved}},
		"to a new name":            {change: files{entry: flux("to", "path: ./from")}},
		"from one that has left":   {change: files{entry: flux("to"), "to/all.yaml": moved}},
		"into a chart":             {change: withChart("1", files{entry: flux("from") + helmRelease("to", "releaseName: moved"), "from/all.yaml": rest})},
		"to one that is broken":    {files{entry: flux("from") + flux("to"), "from/all.yaml": rest, "to/a.yaml": "kind: [", "to/b/all.yaml": moved}, files{"to/a.yaml": ""}},
		"to one that is blocked":   {files{entry: flux("from") + flux("to", dependsOn("none")), "from/all.yaml": rest, "to/all.yaml": moved}, files{entry: flux("from") + flux("to")}},
		"to a name that is broken": {files{entry: flux("to", "path: ./from", "pth: x")}, files{entry: flux("to", "path: ./from")}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newAppScene(t, files{entry: flux("from"), "from/all.yaml": rest + moved})
			s.sync()
			uid := s.object("moved").UID
			s.push(c.change)
			if c.mend != nil {
				s.fails(s.try(), "$NS/to")
				s.push(files{"README.md": "a later commit"})
				s.fails(s.try(), "$NS/to")
				s.expectMember("moved", uid, "from")
				s.push(c.mend)
			}
			s.sync()
			s.expectMember("moved", uid, "to")
			s.sync()
			s.expectNoWrites()
		})
	}
}

func TestAnObjectStaysThatMovesToAnApplicationWhosePathBreaks(t *testing.T) {
	s := newAppScene(t, files{entry: flux("from") + flux("to"), "from/all.yaml": configMap("from", "1") + configMap("moved", "1"), "to/all.yaml": configMap("to", "1")})
	s.sync()
	uid := s.object("moved").UID
	for _, change := range []files{
		{entry: flux("from") + flux("to", "path: ./ot"), "from/all.yaml": configMap("from", "1"), "to/moved.yaml": configMap("moved", "1")},
		{"README.md": "a later commit"},
	} {
		s.push(change)
		s.fails(s.try(), "spec.path")
	}
	s.push(files{entry: flux("from") + flux("to")})
	s.sync()
	s.expectMember("moved", uid, "to")
}

func TestTheChildrenOfOneThatWasPausedAndOrphanedStay(t *testing.T) {
	s := newAppScene(t, files{entry: flux("parent"), "parent/all.yaml": flux("child"), "child/all.yaml": configMap("child", "1")})
	for _, text := range []string{flux("parent") + "\n", flux("parent", "suspend: true", "deletionPolicy: Orphan"), configMap("rest", "1")} {
		s.push(files{entry: text})
		s.sync()
		s.expect("child", "1")
	}
}

func TestAnApplicationThatChangesItsParentStays(t *testing.T) {
	s := newAppScene(t, files{entry: flux("old"), "old/all.yaml": flux("child"), "child/all.yaml": configMap("child", "1")})
	r := s.start()
	s.awaitStates(r, "old", "synced", "child", "synced")
	uid := s.object("child").UID
	s.awaitCommit(r, s.push(files{entry: flux("new"), "new/all.yaml": flux("child")}))
	s.awaitStates(r, "new", "synced", "child", "synced")
	s.expectMember("child", uid, "child")
}

func TestTwoApplicationsMayHaveAnObjectOnlyIfTheyAgree(t *testing.T) {
	s := newAppScene(t, files{
		entry:          flux("one") + flux("two", dependsOn("one")),
		"one/all.yaml": configMap("one", "1") + configMap("both", "1"), "two/all.yaml": configMap("both", "1"),
	})
	s.sync()
	uid := s.object("both").UID
	s.push(files{"two/all.yaml": configMap("both", "2")})
	if _, claimed := errors.AsType[*apply.ClaimedError](s.try()); !claimed {
		t.Error("the second has taken the object")
	}
	s.expect("both", "1")
	s.push(files{"one/all.yaml": configMap("one", "1")})
	s.sync()
	s.expectMember("both", uid, "two")
}

// Each commit deals the objects anew among a random tree of applications with random dependencies.
func TestRandomCommitsLoseNoObjectAndLeaveNone(t *testing.T) {
	s := newAppScene(t, files{entry: configMap("entry", "1")})
	random, r, uids := rand.New(rand.NewPCG(18, 1)), s.start(), map[string]types.UID{}
	for commit := range testkit.Size(t, "THOLE_CHANGES", 8) {
		texts, sets := map[string]string{"s": configMap("entry", "1")}, []string{"s"}
		for _, i := range random.Perm(6)[:1+random.IntN(5)] {
			name, parent, more := fmt.Sprint("app", i), sets[random.IntN(len(sets))], "force: false"
			if dependency := sets[random.IntN(len(sets))]; dependency != "s" {
				more = dependsOn(dependency)
			}
			texts[parent] += flux(name, more)
			texts[name], sets = configMap(name, "1"), append(sets, name)
		}
		owners := map[string]string{}
		for i := range 8 {
			if name := fmt.Sprint("object", i); random.IntN(5) > 0 {
				owners[name] = sets[random.IntN(len(sets))]
				texts[owners[name]] += configMap(name, fmt.Sprint(random.IntN(2)), "namespace: $NS")
			}
		}
		change := files{entry: texts["s"], "README.md": fmt.Sprint(commit)}
		for _, name := range sets[1:] {
			change[name+"/all.yaml"] = texts[name]
		}
		restarts := random.IntN(3) == 0
		if restarts {
			r.stop()
		}
		id := s.push(change)
		if restarts {
			r = s.start()
		}
		s.awaitCommit(r, id)
		for i := range 8 {
			name := fmt.Sprint("object", i)
			if owners[name] == "" {
				s.expect(name, absent)
				delete(uids, name)
				continue
			}
			if uids[name] == "" {
				uids[name] = s.object(name).UID
			}
			s.expectMember(name, uids[name], owners[name])
		}
		testkit.Equal(t, "sets", len(testkit.Must(apply.ListSets(t.Context(), s.admin, ""))), len(sets))
		if t.Failed() {
			t.Fatalf("commit %d: %v", commit, change)
		}
	}
}

func TestAnApplicationThatTwoDeclareAlikeStaysUntilBothDropIt(t *testing.T) {
	s := newAppScene(t, files{entry: flux("one") + flux("two"), "one/all.yaml": flux("shared"), "two/all.yaml": flux("shared"), "shared/all.yaml": configMap("shared", "1")})
	s.sync()
	uid := s.object("shared").UID
	s.sync()
	s.expectNoWrites()
	s.push(files{"two/all.yaml": flux("shared", "force: true")})
	s.fails(s.try(), "declared twice, and not alike: by Kustomization $NS/two", "by Kustomization $NS/one")
	s.push(files{entry: flux("two")})
	s.sync()
	s.expectMember("shared", uid, "shared")
	s.push(files{"two/all.yaml": configMap("two", "1")})
	s.sync()
	s.expect("shared", absent)
}

func TestAParentWhoseObjectsAreRefusedPrunesNoChild(t *testing.T) {
	s := newAppScene(t, files{entry: flux("parent"), "parent/all.yaml": flux("child") + configMap("parent", "1"), "child/all.yaml": configMap("child", "1")})
	s.sync()
	for cause, text := range map[string]string{
		"no kind":       strings.Replace(flux("child"), "fluxcd.io", "fluxd.io", 1) + configMap("parent", "1"),
		"Invalid value": configMap("parent", "1") + configMap("Not_A_Name", "1"),
	} {
		s.push(files{"parent/all.yaml": text})
		s.fails(s.try(), cause, "Kustomization $NS/child: it has left Kustomization $NS/parent, whose objects have not all been applied")
		s.expect("child", "1")
	}
	s.push(files{"parent/all.yaml": configMap("other", "1")})
	s.sync()
	s.expect("child", absent, "parent", absent)
}
