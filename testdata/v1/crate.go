// Package v1 is named after an API version, as kubebuilder names the packages of its types.
package v1

// Crate has a field that the installed CRD lacks, as the types of a newer release do.
type Crate struct {
	Spec struct {
		Newer string `json:"newer"`
	} `json:"spec"`
}
