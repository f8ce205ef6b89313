package gitops_test

import (
	"context"
	"log"
	"log/slog"
	"os"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/gitops"
)

func ExampleSyncer_Run() {
	ctx := context.Background()
	c, err := thole.Connect(thole.Config{})
	if err != nil {
		log.Fatal(err)
	}
	source := gitops.Git{URL: os.Getenv("GIT_URL"), Path: "deploy", Key: gitops.NewDeployKey(c, "", "")}
	syncer, err := gitops.New(c, source, gitops.Options{Set: "shop", Logger: slog.Default()})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(syncer.Run(ctx))
}
