package thole_test

import (
	"crypto/ed25519"
	"crypto/x509/pkix"
	"fmt"
	"log"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/thole-dev/thole"
)

func Example() {
	client, err := thole.Connect(thole.Config{})
	if err != nil {
		log.Fatal(err)
	}
	service, err := thole.For[corev1.Service](client).In("default").Get(ctx, "kubernetes")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(service.Spec.Ports[0].Port)
	// Output: 443
}

// Any struct will do, and need name only the fields that matter to you.
func ExampleForKind() {
	type Service struct {
		Spec struct {
			Type string `json:"type"`
		} `json:"spec"`
	}
	service, err := thole.ForKind[Service](client, "svc").Get(ctx, "kubernetes")
	fmt.Println(service.Spec.Type, err)
	// Output: ClusterIP <nil>
}

func ExampleForKind_unstructured() {
	role, err := thole.ForKind[unstructured.Unstructured](client, "clusterroles").Get(ctx, "view")
	fmt.Println(role.GetAPIVersion(), err)
	// Output: rbac.authorization.k8s.io/v1 <nil>
}

func ExampleResource_Get() {
	_, err := thole.For[corev1.Pod](client).In("shop").Get(ctx, "web")
	fmt.Println(apierrors.IsNotFound(err), err)
	// Output: true get Pod shop/web: pods "web" not found
}

func ExampleResource_All() {
	services := thole.For[corev1.Service](client).AllNamespaces()
	for service, err := range services.All(ctx, thole.Labels("component=apiserver")) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(service.Namespace, service.Name)
	}
	// Output: default kubernetes
}

func ExampleResource_Metadata() {
	list, err := thole.For[corev1.Namespace](client).Metadata().List(ctx, thole.Fields("metadata.name=default"))
	fmt.Println(list.Items[0].Name, err)
	// Output: default <nil>
}

func ExampleResource_Apply() {
	settings := corev1ac.ConfigMap("settings", "default").WithData(map[string]string{"colour": "blue"})
	stored, err := thole.For[corev1.ConfigMap](client).Apply(ctx, settings, thole.Force())
	fmt.Println(stored.Data, err)
	// Output: map[colour:blue] <nil>
}

func ExampleResource_Upsert() {
	stored, err := thole.For[corev1.Secret](client).Upsert(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "login"},
		StringData: map[string]string{"user": "shop"},
	})
	fmt.Println(len(stored.Data), err)
	// Output: 1 <nil>
}

func ExampleResource_Modify() {
	namespace, err := thole.For[corev1.Namespace](client).Modify(ctx, "default", func(n *corev1.Namespace) error {
		n.Labels["team"] = "shop"
		return nil
	})
	fmt.Println(namespace.Labels["team"], err)
	// Output: shop <nil>
}

func ExampleResource_Patch() {
	patch := []byte(`{"metadata":{"annotations":{"note":"tried"}}}`)
	namespace, err := thole.For[corev1.Namespace](client).Patch(ctx, "default", types.MergePatchType, patch, thole.DryRun())
	fmt.Println(namespace.Annotations, err)
	// Output: map[note:tried] <nil>
}

func ExampleResource_Delete() {
	fmt.Println(thole.For[corev1.Pod](client).Delete(ctx, "web", thole.IgnoreAbsent()))
	// Output: <nil>
}

func ExampleSubresource() {
	accounts, name := thole.For[corev1.ServiceAccount](client), metav1.ObjectMeta{Name: "deployer"}
	if _, err := accounts.Upsert(ctx, &corev1.ServiceAccount{ObjectMeta: name}); err != nil {
		log.Fatal(err)
	}
	tokens := thole.Subresource[authenticationv1.TokenRequest](accounts, "token")
	reply, err := tokens.Create(ctx, &authenticationv1.TokenRequest{ObjectMeta: name})
	fmt.Println(reply.Status.Token != "", err)
	// Output: true <nil>
}

func ExampleClient_Resolve() {
	kind, err := client.Resolve(ctx, "hpa")
	fmt.Println(kind.APIVersion(), kind.Kind, err)
	_, err = client.Resolve(ctx, "secert")
	fmt.Println(err)
	// Output:
	// autoscaling/v2 HorizontalPodAutoscaler <nil>
	// the server has no kind "secert"; did you mean "secrets"?
}

func ExampleResource_CreateOrUpdate() {
	for range 2 {
		_, outcome, err := thole.For[corev1.ConfigMap](client).CreateOrUpdate(ctx, "prices", func(m *corev1.ConfigMap) error {
			m.Data = map[string]string{"currency": "EUR"}
			return nil
		})
		fmt.Println(outcome, err)
	}
	// Output:
	// created <nil>
	// unchanged <nil>
}

func ExampleClient_RecordEvent() {
	service := corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: "default", Name: "kubernetes"}
	if err := client.RecordEvent(ctx, thole.Event{Object: service, Reason: "Checked", Message: "It answers."}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(client.FlushEvents(ctx))
	// Output: <nil>
}

func ExampleClient_ApproveCertificate() {
	_, key, _ := ed25519.GenerateKey(nil)
	request, err := cert.MakeCSR(key, &pkix.Name{CommonName: "deployer"}, nil, nil)
	if err != nil {
		log.Fatal(err)
	}
	csr, err := thole.For[certificatesv1.CertificateSigningRequest](client).Create(ctx, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "deployer-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    request,
			SignerName: certificatesv1.KubeAPIServerClientSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	csr, err = client.ApproveCertificate(ctx, csr.Name, "For deploying the shop.")
	fmt.Println(csr.Status.Conditions[0].Type, err)
	// Output: Approved <nil>
}
