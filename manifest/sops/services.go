package sops

import (
	"cmp"
	"errors"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/getsops/sops/v3/azkv"
	"github.com/getsops/sops/v3/gcpkms"
	"github.com/getsops/sops/v3/hcvault"
	"github.com/getsops/sops/v3/keys"
	"github.com/getsops/sops/v3/kms"
	"sigs.k8s.io/yaml"
)

// services has the logins that were given for key services.
type services struct {
	vault hcvault.Token
	aws   *kms.CredentialsProvider
	azure *azkv.TokenCredential
	gcp   gcpkms.CredentialJSON
}

// login has the fields of all the entries that are YAML or JSON.
type login struct {
	AccessKey    string `json:"aws_access_key_id"`
	SecretKey    string `json:"aws_secret_access_key"`
	SessionToken string `json:"aws_session_token"`

	TenantID      string `json:"tenantId"`
	ClientID      string `json:"clientId"`
	ClientSecret  string `json:"clientSecret"`
	AuthorityHost string `json:"authorityHost"`
	// These are how "az ad sp create-for-rbac" prints the first three.
	Tenant   string `json:"tenant"`
	AppID    string `json:"appId"`
	Password string `json:"password"`

	Type string `json:"type"`
}

// add takes an entry of Flux's Secret. It refuses the logins that would use the identity or the files of this machine.
func (s *services) add(name, text string) error {
	var l login
	_ = yaml.Unmarshal([]byte(text), &l) // Each case says what it misses.
	switch name {
	case "sops.vault-token":
		s.vault = hcvault.Token(text)
	case "sops.aws-kms":
		if l.AccessKey == "" || l.SecretKey == "" {
			return errors.New("expected aws_access_key_id and aws_secret_access_key")
		}
		s.aws = kms.NewCredentialsProvider(credentials.NewStaticCredentialsProvider(l.AccessKey, l.SecretKey, l.SessionToken))
	case "sops.azure-kv":
		var options azidentity.ClientSecretCredentialOptions
		options.Cloud.ActiveDirectoryAuthorityHost = l.AuthorityHost
		credential, err := azidentity.NewClientSecretCredential(cmp.Or(l.TenantID, l.Tenant), cmp.Or(l.ClientID, l.AppID), cmp.Or(l.ClientSecret, l.Password), &options)
		if err != nil {
			return errors.New("expected tenantId, clientId and clientSecret; a certificate or a managed identity is not supported")
		}
		s.azure = azkv.NewTokenCredential(credential)
	case "sops.gcp-kms":
		if l.Type != "service_account" {
			return errors.New("expected the JSON key of a service account; other credentials are not supported")
		}
		s.gcp = gcpkms.CredentialJSON(text)
	}
	return nil
}

// logIn gives a master key the login for its service, and reports whether there is one.
func (s *services) logIn(key keys.MasterKey) bool {
	switch key := key.(type) {
	case *hcvault.MasterKey:
		if s.vault != "" {
			s.vault.ApplyToMasterKey(key)
			return true
		}
	case *kms.MasterKey:
		if s.aws != nil {
			key.AwsProfile = "" // It would name a section of this machine's files.
			s.aws.ApplyToMasterKey(key)
			return true
		}
	case *azkv.MasterKey:
		if s.azure != nil {
			s.azure.ApplyToMasterKey(key)
			return true
		}
	case *gcpkms.MasterKey:
		if s.gcp != nil {
			s.gcp.ApplyToMasterKey(key)
			return true
		}
	}
	return false
}
