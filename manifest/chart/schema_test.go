package chart_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest/chart"
)

func TestSchemaViolationsNameTheKey(t *testing.T) {
	t.Parallel()
	app := files{
		"Chart.yaml":  chartFile("app", "1.0.0", "dependencies: [{name: store, version: '*', alias: db, condition: db.enabled}]"),
		"values.yaml": "name: shop",
		"values.schema.json": `{"$schema": "http://json-schema.org/draft-07/schema#", "required": ["name"], "additionalProperties": false, "properties": {
			"name": {}, "db": {}, "workers": {"type": "integer", "minimum": 1}, "mode": {"enum": ["fast", "safe"]}, "token": {"pattern": "^[a-z]+$"},
			"mail": {"format": "email"}, "hosts": {"items": {"$ref": "schemas/host.json"}}, "size": {"oneOf": [{"type": "integer"}, {"type": "null"}]}}}`,
		"schemas/host.json":               `{"required": ["name"]}`,
		"charts/store/Chart.yaml":         chartFile("store", "1.0.0"),
		"charts/store/values.schema.json": `{"properties": {"port": {"maximum": 65535}}}`,
	}
	for setting, want := range map[string]string{
		"workers=" + password:         "app/values.schema.json: workers must be of type integer, not string",
		"workers=0":                   "workers must be at least 1",
		"mode=" + password:            "mode: value must be one of 'fast', 'safe'",
		"token=" + password:           "token must match ^[a-z]+$",
		"mail=" + password:            "mail must have the format email",
		"size=" + password:            "size fits none of its alternatives (size must be of type integer, not string; ",
		"hosts[0].path=/":             "hosts[0].name is required",
		"name=null":                   "name is required",
		`wor\.kers=1`:                 `wor\.kers is not a value that the chart knows`,
		"db.port=70000":               "app/charts/store/values.schema.json: db.port must be at most 65535",
		"workers=0,db.port=70000,x=1": "at least 1\napp/values.schema.json: x is not a value that the chart knows\napp/charts/store",
	} {
		_, err := app.render(t, chart.Options{Values: set(t, setting)})
		wantError(t, err, want)
	}
	for _, opts := range []chart.Options{
		{Values: set(t, "workers=2,db.port=70000,db.enabled=false")},
		{Values: set(t, "workers=many"), SkipSchema: true},
	} {
		_, err := app.render(t, opts)
		testkit.Check(t, err)
	}
	for schema, want := range map[string]string{"{\n\"a\": 1,\n}": "app/values.schema.json:3: invalid JSON", `{"type": "text"}`: "app/values.schema.json: ", `{"$ref": "#"}`: "cycle"} {
		_, err := files{"values.schema.json": schema}.render(t, chart.Options{})
		wantError(t, err, want)
	}
}

func TestASchemaReachesNeitherNetworkNorDiskUnasked(t *testing.T) {
	t.Parallel()
	const outside = `{"definitions": {"a/b": {"type": "integer"}, "c": {"$anchor": "named"}}}`
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = w.Write([]byte(outside))
	}))
	defer server.Close()
	app := files{"values.schema.json": strings.ReplaceAll(`{"properties": {"local": {"type": "integer"}, "named": {"$ref": "URL/s.json#named"}, "urn": {"$ref": "urn:example:x"},
		"remote": {"oneOf": [{"$ref": "URL/s.json#/definitions/a~1b"}, {"type": "boolean"}]}}}`, "URL", server.URL)}
	for _, setting := range []string{"remote=text", "remote=true"} {
		result, err := app.render(t, chart.Options{Values: set(t, setting)})
		testkit.Check(t, err)
		testkit.Equal(t, "warned", strings.Contains(warningsOf(result), "app/values.schema.json: "+server.URL+"/s.json is not fetched"), true)
	}
	_, err := app.render(t, chart.Options{Values: set(t, "local=text")})
	wantError(t, err, "local must be of type integer")
	testkit.Equal(t, "requests", requests.Load(), 0)

	app["values.schema.json"] = `{"properties": {"remote": {"$ref": "` + server.URL + `/s.json#/definitions/a~1b"}}}`
	_, err = app.render(t, chart.Options{Values: set(t, "remote=text"), FetchSchemas: true})
	wantError(t, err, "remote must be of type integer")

	app["values.schema.json"] = `{"$ref": "file://` + write(t, "outside.json", outside) + `"}`
	_, err = app.render(t, chart.Options{FetchSchemas: true})
	wantError(t, err, "the chart has no such file")
}
