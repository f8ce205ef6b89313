apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "common.name" . }}
  namespace: {{ .Release.Namespace }}
data:
  greeting: {{ tpl .Values.greeting . | quote }}
  memory: {{ .Values.memory | quote }}
  queue: {{ .Values.queueService | toJson | quote }}
  release: {{ .Release | toJson | quote }}
  subcharts: {{ keys .Subcharts | sortAlpha | join "," | quote }}
  chart: {{ printf "%s %s %s" .Chart.Version .Chart.Annotations.team .Template.Name | quote }}
  kubernetes: {{ printf "%s %s %s" .Capabilities.KubeVersion .Capabilities.KubeVersion.Minor .Capabilities.KubeVersion.GitVersion | quote }}
  copied: {{ (deepCopy $).Capabilities.APIVersions.Has "apps/v1" | quote }}
  listed: {{ has "batch/v1" .Capabilities.APIVersions | quote }}
  helm: {{ semverCompare ">=3.0.0-0" .Capabilities.HelmVersion.Version | quote }}
  found: {{ lookup "v1" "Namespace" "" "default" | toJson | quote }}
  {{- (.Files.Glob "files/*").AsConfig | nindent 2 }}
  last: |
    ends with the template
{{- /* The line has no end. */ -}}
