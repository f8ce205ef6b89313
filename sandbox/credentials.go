package sandbox

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
)

const (
	caCertFile      = "ca.crt"
	caKeyFile       = "ca.key"
	servingCertFile = "serving.crt"
	servingKeyFile  = "serving.key"
	accountKeyFile  = "accounts.key"
	tokensFile      = "tokens.csv"
	kubeconfigFile  = "kubeconfig"

	contextName = "thole-sandbox"
)

// writeCredentials makes a new authority, the API server's keys, and a
// kubeconfig for an administrator.
func (f folder) writeCredentials(server string) error {
	caKey, caErr := f.writeKey(caKeyFile)
	servingKey, servingErr := f.writeKey(servingKeyFile)
	_, accountErr := f.writeKey(accountKeyFile)
	if err := errors.Join(caErr, servingErr, accountErr); err != nil {
		return err
	}

	from, until := time.Now().Add(-time.Hour), time.Now().AddDate(10, 0, 0)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "thole sandbox authority"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	serving := &x509.Certificate{
		Subject: pkix.Name{CommonName: apiServer}, NotBefore: from, NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames:    []string{"localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"},
		IPAddresses: []net.IP{net.ParseIP(loopback), net.ParseIP(apiServiceIP)},
	}
	caPEM, caErr := issue(ca, ca, caKey, caKey)
	servingPEM, servingErr := issue(serving, ca, servingKey, caKey)
	if err := errors.Join(caErr, servingErr); err != nil {
		return err
	}

	token := rand.Text()
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: contextName,
		Contexts:       map[string]*clientcmdapi.Context{contextName: {Cluster: contextName, AuthInfo: contextName}},
		Clusters:       map[string]*clientcmdapi.Cluster{contextName: {Server: server, CertificateAuthorityData: caPEM}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{contextName: {Token: token}},
	})
	if err != nil {
		return err
	}
	return errors.Join(
		f.write(caCertFile, caPEM),
		f.write(servingCertFile, servingPEM),
		f.write(tokensFile, []byte(token+",admin,admin,system:masters\n")),
		f.write(kubeconfigFile, kubeconfig),
	)
}

func (f folder) writeKey(name string) (*ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	text, err := keyutil.MarshalPrivateKeyToPEM(key)
	return key, errors.Join(err, f.write(name, text))
}

func issue(subject, issuer *x509.Certificate, subjectKey, issuerKey *ecdsa.PrivateKey) ([]byte, error) {
	der, err := x509.CreateCertificate(rand.Reader, subject, issuer, subjectKey.Public(), issuerKey)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}
