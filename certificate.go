package thole

import (
	"context"
	"fmt"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ApproveCertificate approves a CertificateSigningRequest, as kubectl
// certificate approve does; its signer then fills in status.certificate.
// Approving twice is harmless, and approving a denied request is an error.
func (c *Client) ApproveCertificate(ctx context.Context, name, message string, options ...Option) (*certificatesv1.CertificateSigningRequest, error) {
	type request = certificatesv1.CertificateSigningRequest
	return Subresource[request](For[request](c), "approval").Modify(ctx, name, func(csr *request) error {
		for _, condition := range csr.Status.Conditions {
			if condition.Type == certificatesv1.CertificateDenied {
				return fmt.Errorf("approve CertificateSigningRequest %s: it was denied: %s", name, condition.Message)
			}
			if condition.Type == certificatesv1.CertificateApproved {
				return nil
			}
		}
		csr.Status.Conditions = append(csr.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
			Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue,
			Reason: "Approved", Message: message, LastUpdateTime: metav1.Now(),
		})
		return nil
	}, options...)
}
