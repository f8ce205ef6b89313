package chart_test

import (
	"testing"
	"testing/fstest"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest/chart"
)

func TestWithoutChanceOnlyTheInputDecides(t *testing.T) {
	t.Parallel()
	const template = `{{- $ca := genCA "ca" 1 }}{{ $key := genPrivateKey "ecdsa" }}{{ $dict := dict "a" 1 "b" 2 "c" 3 "d" 4 "e" 5 "f" 6 "g" 7 "h" 8 "i" 9 }}
apiVersion: v1
kind: ConfigMap
metadata: {name: a}
data:
  random: {{ list (randAlphaNum 9) (randAlpha 9) (randAscii 9) (randNumeric 9) (randBytes 9) (randInt 0 99999) uuidv4 (shuffle "abcdefghi") | toJson | quote }}
  time: {{ list now.UnixNano (now | date "15:04:05.000") (ago now) | toJson | quote }}
  salted: {{ list (bcrypt "a") (htpasswd "a" "b") (encryptAES "key" "a") | toJson | quote }}
  order: {{ list (keys $dict) (values $dict) | toJson | quote }}
  keys: {{ list $key (genCAWithKey "a" 1 $key).Cert (genSelfSignedCert "a" nil nil 1).Key (genSelfSignedCertWithKey "a" nil nil 1 $key).Cert | toJson | quote }}
  signed: {{ (genSignedCertWithKey "a" nil (list .Values.host) 1 (buildCustomCert (b64enc $ca.Cert) (b64enc $ca.Key)) $key).Cert | quote }}
  again: {{ (genSignedCert "a" nil nil 1 $ca).Cert | quote }}
`
	c := testkit.Must(chart.Loader{}.Load(t.Context(), chart.Source{Chart: ".", FS: fstest.MapFS{
		"Chart.yaml": {Data: []byte("{apiVersion: v2, name: a, version: 1.0.0}")}, "templates/a.yaml": {Data: []byte(template)},
	}}))
	render := func(host string) string {
		result, err := c.RenderWithoutChance(t.Context(), chart.Options{Values: map[string]any{"host": host}})
		testkit.Check(t, err)
		return string(testkit.Must(result.Objects[0].MarshalJSON()))
	}
	testkit.Equal(t, "MayUseChance", c.MayUseChance(nil), true)
	plain := testkit.Must(c.WithFile("templates/a.yaml", []byte("# The values for now.\n{{ tpl .Values.keys $now }}")))
	testkit.Equal(t, "MayUseChance, of words", plain.MayUseChance(nil), false)
	testkit.Equal(t, "MayUseChance, of a value", plain.MayUseChance(map[string]any{"keys": "{{uuidv4}}"}), true)
	testkit.Equal(t, "a second rendering", render("a.invalid"), render("a.invalid"))
	testkit.Equal(t, "a certificate for another host is the same", render("a.invalid") == render("b.invalid"), false)
}
