package cli

import (
	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/gitops"
)

func identityCommand(a *app) *cobra.Command {
	var secret string
	var regenerate bool
	cmd := &cobra.Command{
		Use:   "identity",
		Short: "Print the public half of the deploy key that sync uses over SSH",
		Long: `Print the public half of the deploy key that sync uses over SSH, and its fingerprints.

The key lives in a Secret in the namespace, and is made on first use. Give the
first line to your git host as a read-only deploy key.`,
		Example: `  thole identity -n thole
  thole identity -n thole --regenerate
  thole identity -n flux --key-secret flux-git-deploy`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{changesCluster: "yes"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.client(cmd.Context())
			if err != nil {
				return err
			}
			key := gitops.NewDeployKey(c, "", secret)
			get := key.Identity
			if regenerate {
				get = key.Regenerate
			}
			identity, err := get(cmd.Context())
			if err != nil {
				return err
			}
			if regenerate {
				a.notef("The key is replaced. Fetches fail until your git host has the new one.")
			}
			// As comments, the fingerprints can go into authorized_keys with the key.
			return a.show(identity, [][]string{{identity.PublicKey}, {"# " + identity.SHA256}, {"# " + identity.MD5}})
		},
	}
	cmd.Flags().BoolVar(&regenerate, "regenerate", false, "Replace the key with a new one")
	addKeySecretFlag(cmd, &secret)
	a.addOutputFlag(cmd, "json", "yaml")
	return cmd
}

func addKeySecretFlag(cmd *cobra.Command, secret *string) {
	cmd.Flags().StringVar(secret, "key-secret", gitops.DefaultKeySecret, "Secret that holds the SSH deploy key, such as Flux's flux-git-deploy")
}
