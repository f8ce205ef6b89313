// Command thole applies manifests to a Kubernetes cluster, and reads and reaches what runs there.
package main

import (
	"os"

	"github.com/thole-dev/thole/internal/cli"
)

func main() { os.Exit(cli.Main()) }
