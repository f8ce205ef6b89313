package screen

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/thole-dev/thole/internal/testkit"
)

func TestSafeAndLine(t *testing.T) {
	const text = "a\x1b[31m\tb\r\n\u202ec\u009b日本"
	testkit.Equal(t, "Safe", Safe(text+"\xff"), `a\x1b[31m`+"\tb"+`\x0d`+"\n\u202ec"+`\x9b日本\xff`)
	testkit.Equal(t, "Line", Line(text), `a b c\x9b日本`)
}

func TestFramesAreDrawnWhenTheyChangeAndWritesGoAbove(t *testing.T) {
	for keep, last := range map[bool]string{false: "", true: "frame 1\nend\n"} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			start := time.Now()
			s := Start(&out, Options{Keep: keep, Size: func() (int, int) { return 80, 24 }, Frame: func(int, int) []string {
				return []string{fmt.Sprint("frame ", int(time.Since(start)/time.Second)), "end"}
			}})
			w := s.Writer(&out)
			_, _ = fmt.Fprint(w, "Warning: ")
			time.Sleep(time.Second + Interval*3/2)
			_, _ = fmt.Fprint(w, "deprecated\nrest")
			time.Sleep(Interval)
			s.Stop()
			s.Stop()
			frame := func(n int) string {
				return fmt.Sprintf("\x1b[?2026h%s\nframe %d\nend\x1b[2A\r\x1b[?2026l", eraseBelow, n)
			}
			testkit.Equal(t, "output", out.String(), frame(0)+frame(1)+eraseBelow+"Warning: deprecated\n"+frame(1)+eraseBelow+"rest"+last)
		})
	}
}

func FuzzHarmlessLines(f *testing.F) {
	for _, seed := range []string{"\x1b]52;c;AAAA\a", "\x1b[2J\x1b[31mred", "\u009b2J\x9b", "a\rb\b\r", "\x1b[>4;2m", "\x1b\x1b[0m[2J"} {
		f.Add([]byte(seed))
	}
	colours := regexp.MustCompile(`\x1b\[[0-9;:]*m`)
	drives := func(r rune) bool { return unicode.IsControl(r) && r != '\t' && r != '\n' }
	f.Fuzz(func(t *testing.T, text []byte) {
		plain, coloured := string(AppendLog(nil, text, false)), string(AppendLog(nil, text, true))
		if !utf8.ValidString(plain) || strings.ContainsFunc(plain, drives) || colours.ReplaceAllString(coloured, "") != plain {
			t.Fatalf("%q became %q, or with colours %q", text, plain, coloured)
		}
		if coloured != plain && !strings.HasSuffix(coloured, "\x1b[0m") {
			t.Fatalf("the colour of %q outlasts its line", coloured)
		}
		if utf8.Valid(text) && !strings.ContainsFunc(string(text), drives) && plain != string(text) {
			t.Fatalf("the harmless %q became %q", text, plain)
		}
	})
}
