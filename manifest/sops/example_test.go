package sops_test

import (
	"context"
	"fmt"
	"log"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/kustomize"
	"github.com/thole-dev/thole/manifest/sops"
)

func ExampleAmbient() {
	ctx := context.Background()
	variables, err := manifest.VariablesOf(map[string]string{"REGION": "north"})
	if err != nil {
		log.Fatal(err)
	}
	dir := "../../deploy/sync"
	keys := sops.Ambient()
	loader := manifest.Loader{Decrypter: keys, Variables: variables}
	objects, err := loader.Load(ctx, kustomize.Folder{Path: dir, Decrypter: keys})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(objects[0].Masked().GetKind())
	// Output: Namespace
}
