package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/cluster"
)

func urlCommand(a *app) *cobra.Command {
	var port string
	var open bool
	cmd := &cobra.Command{
		Use:   "url SERVICE",
		Short: "Print the URLs at which a Service is reached from outside",
		Long: `Print the URLs at which a Service is reached from outside: those of its load
balancer, else a node's address with the node ports.

--open starts the program that BROWSER names, else the system's browser.`,
		Example:           "  thole url web\n  thole url svc/web --port https --open",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeNamesOf(a, "services"),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := args[0]
			if kind, rest, found := strings.Cut(name, "/"); found {
				if name = rest; !slices.Contains([]string{"svc", "service", "services"}, strings.ToLower(kind)) {
					return usagef("%s is not a Service, and only those have URLs", args[0])
				}
			}
			c, err := a.client(cmd.Context())
			if err != nil {
				return err
			}
			urls, err := cluster.ServiceURLs(cmd.Context(), c, "", name)
			if errors.Is(err, cluster.ErrNoURL) {
				return fmt.Errorf("%w\n'thole forward svc/%s PORT' reaches it from here", err, name)
			}
			if err != nil {
				return err
			}
			urls = slices.DeleteFunc(urls, func(u cluster.ServiceURL) bool {
				return port != "" && port != u.PortName && port != strconv.Itoa(int(u.Port))
			})
			if len(urls) == 0 {
				return fmt.Errorf("service %s has no URL for port %q", name, port)
			}
			if a.output == "" {
				for _, u := range urls {
					a.println(u.URL)
				}
			}
			if open {
				web := slices.IndexFunc(urls, func(u cluster.ServiceURL) bool { return strings.HasPrefix(u.URL, "http") })
				if web < 0 {
					return fmt.Errorf("service %s has no TCP port for a browser to open", name)
				}
				if err := openBrowser(urls[web].URL); err != nil {
					return err
				}
			}
			a.document = urls // This comes last, since an array has no place for errors.
			return nil
		},
	}
	cmd.Flags().BoolVar(&open, "open", false, "Open the first URL in the browser")
	cmd.Flags().StringVar(&port, "port", "", "Keep only this port of the Service, by number or name")
	a.addOutputFlag(cmd, "json", "yaml")
	return cmd
}

func openBrowser(url string) error {
	command := []string{"xdg-open"}
	switch chosen := os.Getenv("BROWSER"); {
	case chosen != "":
		command = []string{chosen}
	case runtime.GOOS == "darwin":
		command = []string{"open"}
	case runtime.GOOS == "windows":
		command = []string{"rundll32", "url.dll,FileProtocolHandler"}
	}
	browser := exec.Command(command[0], append(command[1:], url)...)
	err := browser.Start()
	if err == nil {
		// A launcher ends at once, and may have failed. A browser itself stays.
		ended := make(chan error, 1)
		go func() { ended <- browser.Wait() }()
		select {
		case err = <-ended:
		case <-time.After(3 * time.Second):
		}
	}
	if err != nil {
		return fmt.Errorf("open a browser with %s: %w; BROWSER can name another program", command[0], err)
	}
	return nil
}
