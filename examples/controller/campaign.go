package main

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The markers describe config/crd.yaml and config/role.yaml. Thole does not read them.
//
// +kubebuilder:rbac:groups=shop.example.com,resources=campaigns,verbs=get;list;watch;update;patch
// +kubebuilder:rbac:groups=shop.example.com,resources=campaigns/status,verbs=update;patch
// +kubebuilder:rbac:groups=shop.example.com,resources=campaigns/finalizers,verbs=update
// +kubebuilder:rbac:groups="",resources=configmaps,verbs=list;watch;create;update;delete
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=get;create;update

// Campaign is a discount, handed out as a fixed number of vouchers.
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
type Campaign struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec CampaignSpec `json:"spec"`
	// +optional
	Status CampaignStatus `json:"status,omitempty"`
}

// CampaignSpec is what the shop asks for.
type CampaignSpec struct {
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	DiscountPercent int32 `json:"discountPercent"`
	// +optional
	// +kubebuilder:default=10
	// +kubebuilder:validation:Minimum=0
	Vouchers int32 `json:"vouchers"`
	// A campaign that is not active has no vouchers.
	// +optional
	// +kubebuilder:default=true
	Active bool `json:"active"`
	// EndsAt is when the campaign is made inactive.
	// +optional
	EndsAt *metav1.Time `json:"endsAt,omitempty"`
}

// CampaignStatus is what the controller has done.
type CampaignStatus struct {
	Issued int32 `json:"issued"`
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
