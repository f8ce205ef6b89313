package offline

import (
	"reflect"
	"slices"
	"strings"

	"github.com/thole-dev/thole/internal/wire/jsontype"
)

// These are the parts of the schema that a Go type does not show, by the names of the types.

// exceptions has the fields whose tags mislead. As a rule a field is required unless its tag lets it be left out.
var exceptions = map[string]string{
	// These are optional.
	"AzureFilePersistentVolumeSource":        "secretNamespace",
	"CSINodeDriver":                          "topologyKeys",
	"CapacityRequestPolicy":                  "default",
	"ClusterRole":                            "rules",
	"ContainerImage":                         "names",
	"ControllerRevision":                     "revision",
	"DeviceClaim":                            "requests",
	"DeviceClass":                            "spec",
	"EndpointSlice":                          "endpoints ports",
	"FlowSchemaSpec":                         "matchingPrecedence",
	"GRPCAction":                             "service",
	"HTTPHeader":                             "value",
	"IngressClassParametersReference":        "scope",
	"LimitedPriorityLevelConfiguration":      "nominalConcurrencyShares",
	"NetworkPolicySpec":                      "podSelector",
	"NodeRuntimeHandler":                     "name",
	"PodFailurePolicyOnPodConditionsPattern": "status",
	"PriorityClass":                          "value",
	"ProjectedVolumeSource":                  "sources",
	"QueuingConfiguration":                   "handSize queueLengthLimit queues",
	"ResourceClaim":                          "spec",
	"ResourceClaimSpec":                      "devices",
	"ResourceClaimTemplate":                  "spec",
	"ResourceClaimTemplateSpec":              "spec",
	"ResourcePolicyRule":                     "namespaces",
	"Role":                                   "rules",
	"RoleRef":                                "apiGroup",
	"StatefulSetOrdinals":                    "start",
	"StatefulSetSpec":                        "serviceName",
	"Sysctl":                                 "value",
	"TypedLocalObjectReference":              "apiGroup",
	"TypedObjectReference":                   "apiGroup",

	// These are required.
	"CronJob":                              "spec",
	"DaemonSet":                            "spec",
	"Deployment":                           "spec",
	"HorizontalPodAutoscaler":              "spec",
	"ReplicaSet":                           "spec",
	"StatefulSet":                          "spec",
	"ValidatingAdmissionPolicyBinding":     "spec",
	"ValidatingAdmissionPolicyBindingSpec": "policyName validationActions",
}

// isRequired asks for nothing in a status or an Event, which controllers write, or in an alpha or beta API, whose exceptions are not known.
func isRequired(t reflect.Type, name string, f jsontype.Field) bool {
	if name == "metadata" || isUnstable(t) || t.Name() == "Event" || strings.HasSuffix(t.Name(), "Status") || strings.HasSuffix(t.Name(), "Condition") {
		return false
	}
	return f.Optional == slices.Contains(strings.Fields(exceptions[t.Name()]), name)
}

func isUnstable(t reflect.Type) bool {
	return strings.Contains(t.PkgPath(), "alpha") || strings.Contains(t.PkgPath(), "beta")
}

// options has the values of the enumerations that are usual in manifests.
var options = map[string]string{
	"AddressType":                   "FQDN IPv4 IPv6",
	"AppArmorProfileType":           "Localhost RuntimeDefault Unconfined",
	"CompletionMode":                "Indexed NonIndexed",
	"ConcurrencyPolicy":             "Allow Forbid Replace",
	"DNSPolicy":                     "ClusterFirst ClusterFirstWithHostNet Default None",
	"DaemonSetUpdateStrategyType":   "OnDelete RollingUpdate",
	"DeploymentStrategyType":        "Recreate RollingUpdate",
	"FailurePolicyType":             "Fail Ignore",
	"HostPathType":                  "BlockDevice CharDevice Directory DirectoryOrCreate File FileOrCreate Socket",
	"IPFamily":                      "IPv4 IPv6",
	"IPFamilyPolicy":                "PreferDualStack RequireDualStack SingleStack",
	"MatchPolicyType":               "Equivalent Exact",
	"MountPropagationMode":          "Bidirectional HostToContainer None",
	"NodeSelectorOperator":          "DoesNotExist Exists Gt In Lt NotIn",
	"OperationType":                 "* CONNECT CREATE DELETE UPDATE",
	"PathType":                      "Exact ImplementationSpecific Prefix",
	"PersistentVolumeAccessMode":    "ReadOnlyMany ReadWriteMany ReadWriteOnce ReadWriteOncePod",
	"PersistentVolumeMode":          "Block Filesystem",
	"PersistentVolumeReclaimPolicy": "Delete Recycle Retain",
	"PodFSGroupChangePolicy":        "Always OnRootMismatch",
	"PodManagementPolicyType":       "OrderedReady Parallel",
	"PolicyType":                    "Egress Ingress",
	"PreemptionPolicy":              "Never PreemptLowerPriority",
	"Protocol":                      "SCTP TCP UDP",
	"PullPolicy":                    "Always IfNotPresent Never",
	"RestartPolicy":                 "Always Never OnFailure",
	"SeccompProfileType":            "Localhost RuntimeDefault Unconfined",
	"ServiceAffinity":               "ClientIP None",
	"ServiceExternalTrafficPolicy":  "Cluster Local",
	"ServiceInternalTrafficPolicy":  "Cluster Local",
	"ServiceType":                   "ClusterIP ExternalName LoadBalancer NodePort",
	"SideEffectClass":               "None NoneOnDryRun Some Unknown",
	"StatefulSetUpdateStrategyType": "OnDelete Recreate RollingUpdate",
	"TaintEffect":                   "NoExecute NoSchedule PreferNoSchedule",
	"TerminationMessagePolicy":      "FallbackToLogsOnError File",
	"TolerationOperator":            "Equal Exists Gt Lt",
	"URIScheme":                     "HTTP HTTPS",
	"UnsatisfiableConstraintAction": "DoNotSchedule ScheduleAnyway",
	"VolumeBindingMode":             "Immediate WaitForFirstConsumer",
}

func optionsOf(t reflect.Type) (values []any) {
	if isUnstable(t) {
		return nil
	}
	for value := range strings.FieldsSeq(options[t.Name()]) {
		values = append(values, value)
	}
	return values
}
