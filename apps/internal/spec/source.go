package spec

import (
	"cmp"
	"errors"
	"strings"
)

// Source has what Flux's sources have in common.
type Source struct {
	URL       string         `json:"url"`
	SecretRef LocalReference `json:"secretRef"`
	Provider  string         `json:"provider"`
	Suspend   bool           `json:"suspend"`
	Interval  Ignored        `json:"interval"`
	Timeout   Ignored        `json:"timeout"`
}

// Check refuses the values that are not supported.
func (s *Source) Check() error { return Require("spec.url", s.URL) }

// Network has the fields that matter only if the source is fetched.
type Network struct {
	ServiceAccountName string         `json:"serviceAccountName"`
	ProxySecretRef     LocalReference `json:"proxySecretRef"`
}

// CheckFetch refuses the ways to reach a source that are not supported.
func (s *Source) CheckFetch(n Network) error {
	return cmp.Or(OneOf("spec.provider", s.Provider, "generic"),
		Refuse("spec.serviceAccountName", n.ServiceAccountName != ""), Refuse("spec.proxySecretRef", n.ProxySecretRef.Name != ""))
}

// GitRepository is the spec of a Flux GitRepository.
type GitRepository struct {
	Source
	Network
	Ref struct {
		Branch string `json:"branch"`
		Tag    string `json:"tag"`
		Semver string `json:"semver"`
		Name   string `json:"name"`
		Commit string `json:"commit"`
	} `json:"ref"`
	Ignore  string `json:"ignore"`
	Include []struct {
		Repository LocalReference `json:"repository"`
		FromPath   string         `json:"fromPath"`
		ToPath     string         `json:"toPath"`
	} `json:"include"`
	SparseCheckout    []string `json:"sparseCheckout"`
	RecurseSubmodules bool     `json:"recurseSubmodules"`
	GitImplementation Ignored  `json:"gitImplementation"`
}

// Check refuses the values that are not supported.
func (g *GitRepository) Check() error {
	return cmp.Or(g.Source.Check(), Refuse("spec.recurseSubmodules", g.RecurseSubmodules))
}

// OCIRepository is the spec of a Flux OCIRepository.
type OCIRepository struct {
	Source
	Network
	Ref struct {
		Digest       string `json:"digest"`
		Semver       string `json:"semver"`
		SemverFilter string `json:"semverFilter"`
		Tag          string `json:"tag"`
	} `json:"ref"`
	LayerSelector struct {
		MediaType string  `json:"mediaType"`
		Operation Ignored `json:"operation"`
	} `json:"layerSelector"`
	CertSecretRef LocalReference `json:"certSecretRef"`
	Ignore        string         `json:"ignore"`
	Insecure      bool           `json:"insecure"`
}

// HelmRepository is the spec of a Flux HelmRepository.
type HelmRepository struct {
	Source
	CertSecretRef   LocalReference `json:"certSecretRef"`
	PassCredentials bool           `json:"passCredentials"`
	Insecure        bool           `json:"insecure"`
	Type            Ignored        `json:"type"`
	AccessFrom      Ignored        `json:"accessFrom"`
}

// ArtifactGenerator is the spec of a Flux ArtifactGenerator.
type ArtifactGenerator struct {
	Sources []struct {
		Reference
		Alias string `json:"alias"`
	} `json:"sources"`
	Artifacts []struct {
		Name           string  `json:"name"`
		Copy           []Copy  `json:"copy"`
		Revision       Ignored `json:"revision"`
		OriginRevision Ignored `json:"originRevision"`
	} `json:"artifacts"`
	CommonMetadata Ignored `json:"commonMetadata"`
}

// Copy takes files from "@alias/pattern" to "@artifact/path".
type Copy struct {
	From     string   `json:"from"`
	To       string   `json:"to"`
	Exclude  []string `json:"exclude"`
	Strategy string   `json:"strategy"`
}

// Check refuses the values that are not supported.
func (g *ArtifactGenerator) Check() (err error) {
	for _, source := range g.Sources {
		err = cmp.Or(err, Require("spec.sources.kind", source.Kind), OneOf("spec.sources.kind", source.Kind, "GitRepository", "OCIRepository", "ExternalArtifact"))
	}
	for _, artifact := range g.Artifacts {
		for _, c := range artifact.Copy {
			if !strings.HasPrefix(c.From, "@") || !strings.Contains(c.From, "/") || !strings.HasPrefix(c.To, "@artifact/") {
				return errors.New("spec.artifacts.copy must be from @ALIAS/PATTERN and to @artifact/PATH")
			}
			err = cmp.Or(err, OneOf("spec.artifacts.copy.strategy", c.Strategy, "Overwrite", "Merge"))
		}
	}
	return err
}
