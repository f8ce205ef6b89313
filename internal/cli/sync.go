package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
)

type syncFlags struct {
	source                syncSource
	apps                  syncAppFlags
	options               gitops.Options
	once, recreate, elect bool
	listen, webhookFile   string
	logFormat, logLevel   string
}

func syncCommand(a *app) *cobra.Command {
	f := syncFlags{logFormat: "text", logLevel: "info"}
	cmd := &cobra.Command{
		Use:   "sync --applyset NAME (-f FOLDER | --git URL | --chart CHART)",
		Short: "Keep a set matched to a folder or a git repository",
		Long: `Keep a set matched to a folder or a git repository, of plain manifests or a kustomization, or to a chart.

Each round reads the source, with its subfolders, applies it and prunes what left it.
Between rounds, other writers' changes to the set are undone within seconds. A source
that cannot be fetched or read changes nothing, and is tried again.

With --apps, the source is a Flux or Argo CD repository. Each application that --path leads
to is kept as a set of its own, and the other objects there as the set of --applyset.`,
		Example: `  thole sync --applyset shop -n shop -f examples/shop --once
  thole sync --applyset shop --git https://git.invalid/shop.git --ref main --path deploy/prod
  thole sync --applyset shop --git git@git.invalid:shop.git --interval 30s --listen :8080
  thole sync --apps --applyset main --git git@git.invalid:fleet.git --path clusters/prod`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{changesCluster: "yes"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.check(a, cmd); err != nil {
				return err
			}
			return f.run(cmd.Context(), a)
		},
	}
	f.source.addFlags(cmd)
	f.apps.addFlags(cmd)
	flags, o := cmd.Flags(), &f.options
	f.source.chart.addFlags(cmd, &o.Set)
	flags.StringVar(&o.Set, "applyset", "", "Name of the set")
	flags.DurationVar(&o.Interval, "interval", gitops.DefaultInterval, "Time between fetches")
	flags.BoolVar(&f.once, "once", false, "Sync one time, and exit with the outcome")
	flags.DurationVar(&o.Timeout, "timeout", apply.DefaultTimeout, "Longest time for each fetch and each apply")
	flags.BoolVar(&o.Wait, "wait", false, "Count a revision as applied only when its objects are ready")
	addHooksFlag(cmd, &o.Hooks, "When hooks run: on-change of the source's objects, skip, or plain to apply them as ordinary objects", "on-change", "skip", "plain")
	addHistoryFlag(cmd, &o.History)
	addRollbackFlag(cmd, &o.RollbackOnFailure)
	flags.StringArrayVar(&o.TakeOver, "take-over", nil, "Take objects from this field manager, such as helm, or thole for another set; may be repeated. With --apps and no value, from Flux and Argo CD")
	flags.BoolVar(&o.ForceConflicts, "force-conflicts", false, "Take fields also on objects that are not yet members")
	flags.BoolVar(&f.recreate, "recreate", false, "Delete and create objects whose immutable fields changed")
	flags.BoolVar(&o.AllowEmpty, "allow-empty", false, "Accept a source without objects, and prune everything")
	flags.BoolVar(&o.AllowDataLoss, "allow-data-loss", false, "Let pruning and recreating delete volumes, and CRDs and namespaces that are in use")
	flags.StringVar(&o.FieldManager, "field-manager", "", "Name under which fields are owned (default thole)")
	flags.BoolVar(&f.elect, "leader-elect", true, "Work only while holding the set's Lease, so that several replicas can run")
	flags.DurationVar(&o.LeaseDuration, "lease-duration", 15*time.Second, "How long replicas wait for a leader that has died")
	flags.StringVar(&f.listen, "listen", "", "Serve /healthz, /readyz, /metrics and /fetch at this address, such as :8080")
	flags.StringVar(&f.webhookFile, "webhook-secret-file", "", "File with the secret that a git host signs POST /fetch with (default the variable THOLE_WEBHOOK_SECRET)")
	flags.Var(choice{&f.logFormat, []string{"text", "json"}}, "log-format", "Format of the log: text, json")
	flags.Var(choice{&f.logLevel, []string{"debug", "info", "warn", "error"}}, "log-level", "Least level to log: debug, info, warn, error")
	a.addOutputFlag(cmd, "json", "yaml")
	return cmd
}

func (f *syncFlags) check(a *app, cmd *cobra.Command) error {
	switch {
	case f.options.Set == "":
		return usagef("sync prunes, so it needs --applyset NAME")
	case a.output != "" && !f.once:
		return usagef("-o needs --once; a running sync has --log-format json")
	case f.webhookFile != "" && f.listen == "":
		return usagef("--webhook-secret-file needs --listen")
	case f.options.RollbackOnFailure && f.options.History < 0:
		return usagef("--rollback-on-failure excludes --history 0")
	case f.options.Interval <= 0 || f.options.Timeout <= 0:
		return usagef("--interval and --timeout must be more than zero")
	}
	for _, name := range []string{"interval", "listen", "leader-elect", "lease-duration", "log-format", "log-level"} {
		if f.once && cmd.Flags().Changed(name) {
			return usagef("--%s has no use with --once", name)
		}
	}
	return cmp.Or(f.source.check(cmd), f.apps.configure(cmd, &f.options))
}

func (f *syncFlags) run(ctx context.Context, a *app) error {
	var level slog.Level
	if err := level.UnmarshalText([]byte(f.logLevel)); err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(a.errOut, &slog.HandlerOptions{Level: level}))
	if f.logFormat == "json" {
		log = slog.New(slog.NewJSONHandler(a.errOut, &slog.HandlerOptions{Level: level}))
	}
	if !f.once {
		f.options.Logger, f.options.Advise = log, applyAdvice
		defer a.divertNotes(func(line string) { log.Warn(line) })()
	}
	if f.options.Apps != nil {
		f.options.Advise, f.source.resolve.ignoreMAC = appAdvice, true
	}
	c, err := a.client(ctx)
	if err != nil {
		return err
	}
	var source gitops.Source
	if f.source.chart.given() {
		source, err = f.source.openChart(ctx, a, c, f.options.TakeOver)
	} else {
		source, err = f.source.open(ctx, a, c)
	}
	if err != nil {
		return err
	}
	f.options.NoElection, f.options.WebhookSecret = !f.elect, secretFrom(f.webhookFile, "THOLE_WEBHOOK_SECRET")
	if f.recreate {
		f.options.Recreate = apply.RecreateOnChange
	}
	if f.once {
		return f.runOnce(ctx, a, c, source)
	}
	syncer, err := gitops.New(c, source, f.options)
	if err != nil {
		return usagef("%w", err)
	}
	if f.listen == "" {
		return syncer.Run(ctx)
	}
	return serveWhile(ctx, f.listen, syncer.Handler(), log, syncer.Run)
}

func (f *syncFlags) runOnce(ctx context.Context, a *app, c *thole.Client, source gitops.Source) error {
	report := a.startReport("Syncing", 0, c.Namespace(), &runFlags{options: apply.Options{Wait: f.options.Wait || f.options.RollbackOnFailure}})
	defer report.display.Stop()
	f.options.Progress, f.options.HookLog = report.event, a.printHookLog
	syncer, err := gitops.New(c, source, f.options)
	if err != nil {
		return usagef("%w", err)
	}
	round, err := syncer.Once(ctx)
	if f.options.Apps != nil {
		return f.endApps(a, report, syncer.Applications(), round)
	}
	if err := report.end(round.Result, f.source.advise(err)); err != nil {
		return err
	}
	if hold := round.Result.Hold; hold != nil {
		a.notef("revision %s of the source is not applied: the set is %s; 'thole rollback --resume' ends that", round.Revision, hold)
	} else {
		f.source.chart.printNotes(a)
		a.notef("synced to revision %s", round.Revision)
	}
	return nil
}

// serveWhile serves for as long as run takes, so that probes are answered while it winds down.
func serveWhile(ctx context.Context, address string, handler http.Handler, log *slog.Logger, run func(context.Context) error) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	log.Info("listening", "address", listener.Addr().String())
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(listener)
		cancel()
	}()
	err = errors.Join(run(ctx), server.Close())
	if serveErr := <-served; !errors.Is(serveErr, http.ErrServerClosed) {
		return errors.Join(err, serveErr)
	}
	return err
}
