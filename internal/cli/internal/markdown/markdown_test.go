package markdown

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/property"
)

func TestEachObjectIsFoldedUnderItsGroup(t *testing.T) {
	d := Diff{Summary: "1 to update", Errors: []string{"a <b>\nc"}, Entries: []Entry{
		{Group: "shop", Action: "update", Object: "configmap/a", Hunks: "@@ -1 +1 @@\n-a: 1\n+a: 2\n"},
		{Group: "shop", Action: "kept", Object: "pvc/data", Remark: "holds data"},
		{Group: "till", Action: "create", Object: "configmap/b", Hunks: "@@ -0,0 +1 @@\n+b: 1\n", CountsOnly: true},
	}}
	testkit.Equal(t, "comment", d.Format(Limit), `<p><b>1 to update</b></p>

<p><b>Error:</b> <code>a &lt;b&gt; c</code></p>

<h3><code>shop</code></h3>

<details><summary>update <code>configmap/a</code> +1 -1</summary>

`+"```diff\n@@ -1 +1 @@\n-a: 1\n+a: 2\n```"+`

</details>

<p>kept <code>pvc/data</code>: <code>holds data</code></p>

<h3><code>till</code></h3>

<p>create <code>configmap/b</code> +1 -0</p>

`)
}

func added(lines int) string { return "@@ @@\n" + strings.Repeat("+a line of a manifest\n", lines) }

func wantAll(t *testing.T, comment string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(comment, text) {
			t.Errorf("the comment lacks %q", text)
		}
	}
}

func TestALongDiffIsCutAndLeavesAShortOneWhole(t *testing.T) {
	comment := Diff{Entries: []Entry{{Object: "long", Hunks: added(9999)}, {Object: "short", Hunks: added(50) + "+the end\n"}}}.Format(Limit)
	shown := strings.Count(comment, "+a line") - 50 + 1
	wantAll(t, comment, "+the end\n", fmt.Sprintf("**%d of 10000 lines are left out.**", 10000-shown), "**Cut to 65000 bytes:** lines are left out of 1 of the diffs.")
	if len(comment) > Limit || len(comment) < Limit-500 {
		t.Errorf("the comment has %d bytes, of %d that it may have", len(comment), Limit)
	}
}

func TestADeletionIsNamedHoweverManyObjectsComeFirst(t *testing.T) {
	var d Diff
	for i := range 5000 {
		d.Entries = append(d.Entries, Entry{Action: "create", Object: fmt.Sprint("configmap/", i), Hunks: added(3)})
	}
	d.Entries = append(d.Entries, Entry{Action: "prune", Object: "namespace/shop", Urgent: true})
	comment := d.Format(Limit)
	wantAll(t, comment, "prune <code>namespace/shop</code>", fmt.Sprintf("%d of 5001 objects are not listed", 5000-strings.Count(comment, "create <code>")))
}

var (
	openingFence = regexp.MustCompile("^(`{3,})diff$")
	closingFence = regexp.MustCompile("^ {0,3}(`{3,})[ \t]*$")
	codeElement  = regexp.MustCompile(`<code>[^<>]*</code>`)
	// ourLine is every line that may stand outside a fence, once its code elements are taken out.
	ourLine = regexp.MustCompile(`^(|<hr>|<h3></h3>|</details>|<p><b>Error:</b> </p>|\*\*(\d+ |Cut to)[^<@]*|(<p>|<details><summary>)update ( \+\d+ -\d+)?(: )?(</p>|</summary>))$`)
)

func TestNoTextBreaksOutAndNoCommentIsTooLong(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		"\n", "\n\n", "\r", "\r\n", " ", "```", "````", "\n ```\n", "\n" + strings.Repeat("`", 300) + "\n", "~~~", "</code>", "</summary></details>",
		"<!--", "<img src=x>", "@everyone", "# big", "&lt;", "\"'", "é", "\xff", "\x00", "\x1b[2J", strings.Repeat("<é", 700),
	})
	text := rapid.Map(rapid.SliceOfN(pieces, 0, 8), func(parts []string) string { return strings.Join(parts, "") })
	entry := rapid.Custom(func(t *rapid.T) Entry {
		return Entry{
			Group: text.Draw(t, "group"), Action: "update", Object: text.Draw(t, "object"), Remark: text.Draw(t, "remark"),
			Hunks: text.Draw(t, "hunks"), Urgent: rapid.Bool().Draw(t, "urgent"),
		}
	})
	property.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(3000, Limit).Draw(t, "limit")
		comment := Diff{Errors: rapid.SliceOf(text).Draw(t, "errors"), Entries: rapid.SliceOf(entry).Draw(t, "entries")}.Format(limit)
		if len(comment) > limit || !utf8.ValidString(comment) || strings.ContainsAny(comment, "\r\x00\x1b") {
			t.Fatalf("%d bytes for a limit of %d, or bytes that are not text:\n%q", len(comment), limit, comment)
		}
		fence := 0
		for line := range strings.SplitSeq(comment, "\n") {
			if fence > 0 {
				if m := closingFence.FindStringSubmatch(line); m != nil && len(m[1]) >= fence {
					fence = 0
				}
			} else if m := openingFence.FindStringSubmatch(line); m != nil {
				fence = min(len(m[1]), 255) // as cmark-gfm counts
			} else if !ourLine.MatchString(codeElement.ReplaceAllString(line, "")) {
				t.Fatalf("this line stands outside a fence: %q", line)
			}
		}
		if fence > 0 || strings.Count(comment, "\n<details>") > strings.Count(comment, "\n</details>") {
			t.Fatalf("a fence or a fold stays open:\n%s", comment)
		}
	})
}
