package secret_test

import (
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/apply/internal/secret"
	"github.com/thole-dev/thole/internal/testkit"
)

func TestSecretsAmongValues(t *testing.T) {
	parse := func(text string) (tree map[string]any) {
		testkit.Check(t, yaml.Unmarshal([]byte(text), &tree))
		return tree
	}
	defaults := parse(`{redis: {password: changeme}}`)
	manifests := []map[string]any{parse(`{data: {shown: in-a-map, url: "https://example.com/?t=inside-other-text", user: admin-user}}`)}
	for values, want := range map[string]string{
		`{db: {enabled: false, auth: {password: hunter2}}}`:              "db.auth.password",
		`{adminPassword: admin}`:                                         "adminPassword",
		`{redis: {password: 1234}}`:                                      "redis.password",
		`{s3: {secret_access_key: abc}}`:                                 "s3.secret_access_key",
		`{secretEnv: {SMTP: abc}}`:                                       "secretEnv.SMTP",
		`{env: [{name: API_TOKEN, value: abc}]}`:                         "env.API_TOKEN",
		`{db: {url: "postgres://app:abc@db/app"}}`:                       "db.url",
		`{tls: {pem: "-----BEGIN PRIVATE KEY-----"}}`:                    "tls.pem",
		`{config: "user = app\npassword = abc"}`:                         "config",
		`{licence: 0123456789abcdef0123456789abcdef}`:                    "licence",
		`{notify: "https://example.com/services/xK9fTq2LmZr8Vb1NcWd4s"}`: "notify",

		`{redis: {password: changeme}}`:                                          "",
		`{token: in-a-map, apiKey: inside-other-text}`:                           "",
		`{auth: {password: "", usePassword: true, username: app}}`:               "",
		`{auth: {existingSecret: db}, tls: [{secretName: web-tls}]}`:             "",
		`{imagePullSecrets: [{name: registry}], tolerations: [{key: gpu}]}`:      "",
		`{replicas: 3, key: standalone, image: {tag: 1.2.3}, host: a.example}`:   "",
		`{policy: ReadWriteOncePodForEveryone, url: "https://example.com:8/ab"}`: "",
	} {
		testkit.Equal(t, values, secret.AmongValues(parse(values), defaults, manifests), want)
	}
}
