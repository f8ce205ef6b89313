// Package secrettest makes broken inputs that have a marked value in every place that can feed a Secret.
package secrettest

import (
	"encoding/base64"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
)

// mark has characters that passwords have and keys do not. A value that has become a valid key cannot be told from one.
const mark = "Zq7+xK9w+Vb3"

var encoded = base64.StdEncoding.EncodeToString([]byte(mark + "??"))

// Manifests are the names, among [Files], of those that are plain manifests too.
var Manifests = []string{"secrets.yaml", "secret.json"}

// Files returns a sound kustomization, by file name.
func Files() map[string]string {
	files := map[string]string{
		"kustomization.yaml": `secretGenerator:
- name: generated
  literals:
  - literal=MARK
  - "quoted=MARK"
  envs: [db.env]
  files:
  - file=key.txt
- name: block
  behavior: merge
  literals: [merged=MARK]
resources:
- secrets.yaml
- secret.json
generators: [generator.yaml]
patches:
- path: merge.yaml
- path: operations.yaml
  target: {kind: Secret, name: flow}
- patch: |
    apiVersion: v1
    kind: Secret
    metadata: {name: flow}
    stringData:
      inline: MARK
- target: {name: json}
  patch: '[{"op": "add", "path": "/stringData/added", "value": "MARK"}]'
transformers: [transformer.yaml]
replacements:
- source: {kind: Secret, name: flow, fieldPath: stringData.a}
  targets:
  - select: {name: json}
    fieldPaths: [stringData.a]
    options: {delimiter: "+", index: 1}
- sourceValue: MARK
  targets:
  - select: {name: flow}
    fieldPaths: [stringData.b]
`,
		"secrets.yaml": `apiVersion: v1
kind: Secret
metadata:
  name: block
data:
  encoded: BASE64
stringData:
  plain: MARK
  quoted: "MARK"
  lines: |
    first MARK
    MARK
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Secret, metadata: {name: flow}, stringData: {a: MARK, b: 'MARK'}}
`,
		"secret.json":      "{\"apiVersion\": \"v1\", \"kind\": \"Secret\",\n\"metadata\": {\"name\": \"json\"},\n\"stringData\": {\"a\": \"MARK\"}}\n",
		"db.env":           "# database\nPASSWORD=MARK\nURL=postgres://me:MARK@db\n",
		"key.txt":          "MARK\n",
		"merge.yaml":       "apiVersion: v1\nkind: Secret\nmetadata:\n  name: json\nstringData:\n  patched: MARK\n",
		"operations.yaml":  "- op: test\n  path: /stringData/a\n  value: MARK\n- op: add\n  path: /stringData/c\n  value: MARK\n",
		"generator.yaml":   "apiVersion: builtin\nkind: SecretGenerator\nmetadata:\n  name: plugin\nliterals:\n- a=MARK\nenvs:\n- plugin.env\n",
		"plugin.env":       "TOKEN=MARK\n",
		"transformer.yaml": "apiVersion: builtin\nkind: PatchTransformer\nmetadata:\n  name: p\ntarget:\n  name: json\npatch: |\n  - op: add\n    path: /stringData/d\n    value: MARK\n",
	}
	for name, text := range files {
		files[name] = strings.NewReplacer("MARK", mark, "BASE64", encoded).Replace(text)
	}
	return files
}

// Broken returns [Files] after a few slips of the hand, which the seed chooses. Some leave it sound.
func Broken(seed uint64) map[string]string {
	random := rand.New(rand.NewPCG(seed, 0))
	files := Files()
	names := append(slices.Sorted(maps.Keys(files)), "kustomization.yaml", "kustomization.yaml", "secrets.yaml", "secrets.yaml")
	name := names[random.IntN(len(names))]
	for range 1 + random.IntN(2) {
		files[name] = slip(random, files[name])
	}
	return files
}

func slip(random *rand.Rand, text string) string {
	lines := strings.SplitAfter(text, "\n")
	i := random.IntN(len(lines))
	line := lines[i]
	// Slips fall anywhere but inside the mark, and half of them next to it.
	at := random.IntN(len(line) + 1)
	if start := strings.Index(line, mark); start >= 0 && (random.IntN(2) == 0 || start < at && at < start+len(mark)) {
		at = start + random.IntN(2)*len(mark)
	}
	strays := []string{"\xe9", "\x00", "\x1b", "\t", "\n", " ", ": ", ":", ",", "=", "- ", "#", "*", "&", "!", "|", "[", "]", "{", "}", "{{", `"`, "'", `\`, "\u00a0", "\n---\n", "\n--- "}
	switch random.IntN(9) {
	case 0:
		lines[i] = ""
	case 1:
		lines[i] = line + line
	case 2:
		lines[i] = "  " + line
	case 3:
		lines[i] = strings.TrimPrefix(line, "  ")
	case 4:
		lines[i] = line[:max(at-1, 0)] + line[at:]
	case 5:
		lines = append(lines[:i], line[:at])
	default:
		lines[i] = line[:at] + strays[random.IntN(len(strays))] + line[at:]
	}
	return strings.Join(lines, "")
}

// Leaks reports whether text holds a telling part of the marked value: as it is, in base64, or as Go prints bytes.
func Leaks(text string) bool {
	return slices.ContainsFunc([]string{"Zq7", "xK9w", encoded[:8], "90 113 55"}, func(part string) bool { return strings.Contains(text, part) })
}
