package planfile

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/thole-dev/thole/internal/testkit"
)

func TestPlansInTheStoredFormatOpen(t *testing.T) {
	t.Parallel()
	for name, passphrase := range map[string]string{"plan.json": "", "plan-encrypted.json": "a long passphrase"} {
		file, err := os.Open("../../testdata/stored/" + name)
		testkit.Check(t, err)
		defer file.Close()
		plan, err := Read(file)
		testkit.Check(t, err)
		run, err := plan.Open(passphrase)
		testkit.Check(t, err)
		change, reviewed := plan.Changes[1], run.Reviewed[1]
		testkit.Equal(t, name, fmt.Sprintln(change.ID, change.Action, change.Before["data"], change.After["data"], plan.Changes[0].Hook),
			"configmap/settings in stored-plan updated map[key:1] map[key:2] pre-apply\n")
		testkit.Equal(t, name, fmt.Sprintf("%+v", run.Options), "{Namespace:stored-plan CreateNamespace:false Set:shop Prune:true AllowDataLoss:false Delete:[] "+
			"Force:2 TakeOver:[helm] Recreate:1 Verify:false Wait:true Hooks:1 History:5 RollbackOnFailure:true RollbackTo:0 Source:{Path:deploy Commit: Chart: Version: Release:}}")
		testkit.Equal(t, name, fmt.Sprintln(reviewed.Fields, run.Reviewed[2].Action, run.Input.Manager, run.Input.Objects[0].Manifest["data"], len(run.Follows), len(run.Cluster.UID)),
			"map[data.key:391552c099c101b1] pruned thole map[key:2] 12 36\n")
	}
}

func TestClusterIsKnownByItsUIDBeforeItsAddress(t *testing.T) {
	t.Parallel()
	saved := Cluster{Server: "a", UID: "1"}
	for other, want := range map[Cluster]bool{{"a", "1"}: true, {"b", "1"}: true, {"a", "2"}: false, {"a", ""}: true, {"b", ""}: false} {
		testkit.Equal(t, fmt.Sprint(other), other.Same(saved), want)
	}
}

func TestPlanThatWasSavedAgainWithAByteOrderMarkOpens(t *testing.T) {
	t.Parallel()
	text := testkit.Must(os.ReadFile("../../testdata/stored/plan.json"))
	for _, form := range []encoding.Encoding{unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)} {
		plan, err := Read(bytes.NewReader(testkit.Must(form.NewEncoder().Bytes(text))))
		testkit.Check(t, err)
		testkit.Equal(t, "the change", plan.Changes[1].Name, "settings")
	}
}
