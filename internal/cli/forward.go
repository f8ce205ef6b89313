package cli

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole/podio"
)

func forwardCommand(a *app) *cobra.Command {
	var (
		selector  string
		addresses []string
	)
	cmd := &cobra.Command{
		Use:     "forward (POD | KIND/NAME | -l SELECTOR) [LOCAL:]REMOTE…",
		Aliases: []string{"port-forward"},
		Short:   "Forward local ports to a pod, workload or Service",
		Long: `Forward local ports to a pod, workload or Service, until interrupted.

REMOTE is a port's number or name; for a Service, one of the Service's ports.
LOCAL defaults to the same number, and an empty one (:80) is any free port.
When the pod is replaced, new connections go to its successor.`,
		Example: `  thole forward svc/web 8080:80
  thole forward deploy/web :http
  thole forward db-0 5432 --address 0.0.0.0`,
		ValidArgsFunction: completeNamesOf(a, "pods"),
		RunE: func(cmd *cobra.Command, args []string) error {
			target, rest, err := podTarget(args, selector)
			if err != nil {
				return err
			}
			pairs, err := parsePortPairs(rest)
			if err != nil {
				return err
			}
			if len(addresses) == 0 {
				return usagef("--address is empty")
			}
			for _, address := range addresses {
				if _, err := netip.ParseAddr(address); err != nil && address != "localhost" {
					return usagef("--address is %q; it takes IP addresses and localhost", address)
				}
			}
			return untilInterrupted(cmd.Context(), a.forward(cmd.Context(), target, addresses, pairs))
		},
	}
	cmd.Flags().StringVarP(&selector, "selector", "l", "", "Take a pod that matches this label selector")
	cmd.Flags().StringSliceVar(&addresses, "address", []string{"localhost"}, "The local addresses to listen on")
	return cmd
}

// A portPair's local port is empty for the remote port's number.
type portPair struct{ local, remote string }

func parsePortPairs(args []string) ([]portPair, error) {
	if len(args) == 0 {
		return nil, usagef("name a port, as [LOCAL:]REMOTE")
	}
	var pairs []portPair
	for _, arg := range args {
		local, remote, both := strings.Cut(arg, ":")
		if !both {
			local, remote = "", arg
		} else if local == "" {
			local = "0"
		}
		_, localErr := strconv.ParseUint(local, 10, 16)
		number, notNumber := strconv.Atoi(remote)
		if both && localErr != nil || remote == "" || strings.Contains(remote, ":") || notNumber == nil && (number < 1 || number > 65535) {
			return nil, usagef("%q is not [LOCAL:]REMOTE, with ports from 1 to 65535 or a name as REMOTE", arg)
		}
		pairs = append(pairs, portPair{local, remote})
	}
	return pairs, nil
}

func (a *app) forward(ctx context.Context, target podio.Target, addresses []string, pairs []portPair) error {
	c, err := a.client(ctx)
	if err != nil {
		return err
	}
	forwarder, err := podio.Forward(ctx, c, target, podio.ForwardOptions{
		OnError: func(err error) { a.notef("a connection failed: %v", err) },
		OnPod: func(name string) {
			if name == "" {
				a.notef("waiting for a running pod of %s", target)
			} else {
				a.notef("using pod %s", name)
			}
		},
	})
	if err != nil {
		return err
	}
	defer forwarder.Close()
	var lines strings.Builder
	for _, pair := range pairs {
		listen := func(host string) error {
			listener, err := forwarder.Listen(ctx, net.JoinHostPort(host, pair.local), pair.remote)
			if err == nil {
				// The other addresses get the same port. The line is kubectl's, which scripts read.
				_, pair.local, _ = net.SplitHostPort(listener.Addr().String())
				fmt.Fprintf(&lines, "Forwarding from %s -> %s\n", net.JoinHostPort(host, pair.local), pair.remote)
			}
			return err
		}
		for _, address := range addresses {
			if address != "localhost" {
				err = listen(address)
			} else if err = listen("127.0.0.1"); err == nil {
				_ = listen("::1") // not every machine has IPv6
			}
			if err != nil {
				return err
			}
		}
	}
	if _, err := fmt.Fprint(a.out, lines.String()); err != nil {
		return err
	}
	return forwarder.Wait()
}
