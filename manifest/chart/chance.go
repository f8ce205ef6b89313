package chart

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"text/template"
	"time"

	"sigs.k8s.io/yaml"
)

// RenderWithoutChance is [Chart.Render] with stand-ins for the functions that depend on chance or on the time,
// so that the same input always gives the same objects. They are for comparing, and must never
// be applied: their passwords are the same everywhere, and their keys and certificates are none.
func (c *Chart) RenderWithoutChance(ctx context.Context, opts Options) (*Result, error) {
	opts.withoutChance = true
	return c.Render(ctx, opts)
}

// action matches what stands between a template's braces, and chanceCall a call there of a function that has a stand-in.
var (
	action     = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?s)\{\{.*?\}\}`) })
	chanceCall = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`[^\w.$](` + strings.Join(slices.Collect(maps.Keys(standIns())), "|") + `)\W`)
	})
)

func callsChance(text []byte) bool {
	return slices.ContainsFunc(action().FindAll(text, -1), chanceCall().Match)
}

// MayUseChance reports whether a file of the chart or one of the values calls a function that depends
// on chance or on the time. If none does, [Chart.RenderWithoutChance] gives what [Chart.Render] gives.
func (c *Chart) MayUseChance(values map[string]any) bool {
	text, err := yaml.Marshal(values)
	return err != nil || callsChance(text) || c.top.callsChance()
}

func (n *node) callsChance() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(n.Files)), callsChance) || slices.ContainsFunc(n.Subcharts, (*node).callsChance)
}

// standIns replace those of Sprig's functions that do not always give the same. What they return still depends on their arguments.
func standIns() template.FuncMap {
	type certificate struct{ Cert, Key string }
	digits := func(count int) string { return strings.Repeat("1", max(count, 0)) }
	hash := func(args ...any) string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, args...))) }
	keys := func(dicts ...map[string]any) []string {
		names := []string{}
		for _, dict := range dicts {
			names = append(names, slices.Sorted(maps.Keys(dict))...)
		}
		return names
	}
	funcs := template.FuncMap{
		"now": func() time.Time { return time.Unix(1e9, 0).UTC() },
		"ago": func(any) string { return "1s" },

		"randAlphaNum": digits, "randAlpha": digits, "randAscii": digits, "randNumeric": digits,
		"randBytes": func(count int) string { return base64.StdEncoding.EncodeToString([]byte(digits(count))) },
		"randInt":   func(least, _ int) int { return least },
		"uuidv4":    func() string { return "11111111-1111-4111-8111-111111111111" },
		"shuffle":   func(text string) string { return text },

		"bcrypt": hash, "htpasswd": hash, "encryptAES": hash, "genPrivateKey": hash,

		"keys": keys,
		"values": func(dict map[string]any) []any {
			values := []any{}
			for _, key := range keys(dict) {
				values = append(values, dict[key])
			}
			return values
		},
		"buildCustomCert": func(cert, key string) certificate {
			certText, _ := base64.StdEncoding.DecodeString(cert) // A real rendering reports what is wrong with them.
			keyText, _ := base64.StdEncoding.DecodeString(key)
			return certificate{string(certText), string(keyText)}
		},
	}
	for _, name := range []string{"genCA", "genSelfSignedCert", "genSignedCert"} {
		generate := func(args ...any) certificate {
			lines := strings.Repeat(hash(args...)+"\n", 20) // Some templates take the text apart.
			return certificate{"cert\n" + lines, "key\n" + lines}
		}
		funcs[name], funcs[name+"WithKey"] = generate, generate
	}
	return funcs
}
