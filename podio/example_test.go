package podio_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/podio"
)

func ExampleLogs() {
	ctx := context.Background()
	c, err := thole.Connect(thole.Config{})
	if err != nil {
		log.Fatal(err)
	}
	for event, err := range podio.Logs(ctx, c, podio.Workload("deploy", "web"), podio.LogOptions{Follow: true}) {
		if err != nil {
			log.Fatal(err)
		}
		if event.Type == podio.Line {
			fmt.Printf("%s: %s\n", event.Source, event.Text)
		}
	}
}

func ExampleExec() {
	ctx := context.Background()
	c, err := thole.Connect(thole.Config{})
	if err != nil {
		log.Fatal(err)
	}
	err = podio.Exec(ctx, c, podio.Pod("db-0"), podio.ExecOptions{Command: []string{"pg_isready"}, Stdout: os.Stdout})
	if exit, ok := errors.AsType[*podio.ExitError](err); ok {
		fmt.Println("not ready, code", exit.Code)
	} else if err != nil {
		log.Fatal(err)
	}
}

func ExampleForward() {
	ctx := context.Background()
	c, err := thole.Connect(thole.Config{})
	if err != nil {
		log.Fatal(err)
	}
	forwarder, err := podio.Forward(ctx, c, podio.Service("web"), podio.ForwardOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer forwarder.Close()
	client := &http.Client{Transport: &http.Transport{DialContext: forwarder.DialContext}}
	if response, err := client.Get("http://web:80/healthz"); err == nil {
		fmt.Println(response.Status)
		_ = response.Body.Close()
	}
}
