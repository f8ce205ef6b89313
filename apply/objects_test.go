package apply_test

import (
	"cmp"
	"fmt"
	"strings"
)

// These write YAML in flow style. A name may be followed by more metadata, as in "a, labels: {x: y}".

func configMapDoc(name, data string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {%s}}`, name, cmp.Or(data, "key: value"))
}

func secretDoc(name, rest string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: %s}, %s}`, name, rest)
}

func namespaceDoc(name string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s}}`, name)
}

func serviceDoc(name, spec string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {%s}}`, name, spec)
}

// workloadDoc has pods that no node takes. Spec and container end in a comma if they are not empty.
func workloadDoc(kind, name, spec, container string) string {
	if !strings.Contains(container, "image:") {
		container += " image: registry.invalid/web:1,"
	}
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {%s selector: {matchLabels: {app: web}},
	  template: {metadata: {labels: {app: web}}, spec: {nodeSelector: {absent: node}, containers: [{%s name: app}]}}}}`, kind, name, spec, container)
}

func deploymentDoc(spec, container string) string {
	return workloadDoc("Deployment", "web", spec, container)
}

func withOtherSelector(document string) string {
	return strings.ReplaceAll(document, "app: web", "app: other")
}

func jobDoc(name, spec, image string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {%s template: {spec: {restartPolicy: Never,
	  containers: [{name: job, image: registry.invalid/%s}]}}}}`, name, spec, image)
}

func podDoc(name, container string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeSelector: {absent: node}, containers: [{name: app, %s}]}}`, name, container)
}

func autoscalerDoc(version, kind string) string {
	return fmt.Sprintf(`{apiVersion: autoscaling/%s, kind: HorizontalPodAutoscaler, metadata: {name: web},
	  spec: {maxReplicas: 10, scaleTargetRef: {apiVersion: apps/v1, kind: %s, name: web}}}`, version, kind)
}

func claimDoc(name, class string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
	  spec: {accessModes: [ReadWriteOnce], storageClassName: %s, resources: {requests: {storage: 1Gi}}}}`, name, class)
}

// widgetDefinitionDoc takes the schema of a Widget's spec, which is open if that is empty.
func widgetDefinitionDoc(spec string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.$NS.example},
	  spec: {group: $NS.example, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true,
	    subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, %s},
	      status: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}]}}`, cmp.Or(spec, "x-kubernetes-preserve-unknown-fields: true"))
}

func widgetDoc(name, spec string) string {
	return fmt.Sprintf(`{apiVersion: $NS.example/v1, kind: Widget, metadata: {name: %s}, spec: {%s}}`, name, spec)
}

const (
	theWidget     = "widgets.$NS.example/one"
	theDefinition = "crd/widgets.$NS.example"
)
