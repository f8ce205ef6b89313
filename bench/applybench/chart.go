package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	manifests "github.com/thole-dev/thole/bench/internal/fleet"
)

// chartHelpers are such as every chart has. They ask about the cluster, which makes an install do more work.
const chartHelpers = `{{- define "fleet.labels" -}}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | trunc 63 | trimSuffix "-" }}
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
{{- define "fleet.apps" -}}
{{ ternary "apps/v1" "apps/v1beta2" (.Capabilities.APIVersions.Has "apps/v1") }}
{{- end }}
`

// writeChart writes a chart whose templates make the fleet out of its values.
func writeChart(dir, prefix string, apps int) error {
	var namespaces, entries strings.Builder
	for i := range apps {
		name, namespace, image := fleetApp(prefix, i, 0)
		if i%appsPerNamespace == 0 {
			fmt.Fprintf(&namespaces, "- %s\n", namespace)
		}
		fmt.Fprintf(&entries, "- {name: %s, namespace: %s, image: %q}\n", name, namespace, image)
	}
	application := strings.NewReplacer(
		"apiVersion: apps/v1", `apiVersion: {{ include "fleet.apps" $ }}`,
		"\n  labels:\n", "\n  labels:\n"+`    {{- include "fleet.labels" $ | nindent 4 }}`+"\n",
	).Replace(fmt.Sprintf(manifests.Application, "{{ .name }}", "{{ .namespace }}", "{{ .image | quote }}"))

	errs := []error{os.MkdirAll(filepath.Join(dir, "templates"), 0o700)}
	for name, text := range map[string]string{
		"Chart.yaml":                "apiVersion: v2\nname: fleet\nversion: 1.0.0\n",
		"values.yaml":               "namespaces:\n" + namespaces.String() + "apps:\n" + entries.String(),
		"templates/_helpers.tpl":    chartHelpers,
		"templates/namespaces.yaml": "{{- range .Values.namespaces }}\n" + fmt.Sprintf(manifests.Namespace, "{{ . }}") + "{{- end }}\n",
		"templates/apps.yaml":       "{{- range .Values.apps }}\n" + application + "{{- end }}\n",
	} {
		errs = append(errs, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return errors.Join(errs...)
}
