package controllerruntime

import (
	"slices"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
)

// informerGroup is the informers of one kind in several namespaces, as one.
type informerGroup []*informer

func (g *informerGroup) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return g.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{})
}

func (g *informerGroup) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return g.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (g *informerGroup) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	group := &listenerGroup{}
	for _, i := range *g {
		registration, err := i.AddEventHandlerWithOptions(handler, options)
		if err != nil {
			group.remove()
			return nil, err
		}
		group.listeners = append(group.listeners, registration.(*listener))
	}
	return group, nil
}

func (g *informerGroup) RemoveEventHandler(registration toolscache.ResourceEventHandlerRegistration) error {
	group, ok := registration.(*listenerGroup)
	if !ok {
		return foreignRegistration(registration)
	}
	if group.listeners[0].informer == (*g)[0] {
		group.remove()
	}
	return nil
}

func (g *informerGroup) AddIndexers(indexers toolscache.Indexers) error {
	for _, i := range *g {
		if err := i.AddIndexers(indexers); err != nil {
			return err
		}
	}
	return nil
}

func (g *informerGroup) HasSynced() bool { return all(*g, (*informer).HasSynced) }
func (g *informerGroup) IsStopped() bool { return all(*g, (*informer).IsStopped) }

func (g *informerGroup) HasSyncedChecker() toolscache.DoneChecker {
	var parts []*milestone
	for _, i := range *g {
		parts = append(parts, i.synced)
	}
	return whenAll(parts)
}

// listenerGroup is one handler's registrations with a group.
type listenerGroup struct{ listeners []*listener }

func (g *listenerGroup) HasSynced() bool { return all(g.listeners, (*listener).HasSynced) }

func (g *listenerGroup) HasSyncedChecker() toolscache.DoneChecker {
	var parts []*milestone
	for _, l := range g.listeners {
		parts = append(parts, l.synced)
	}
	return whenAll(parts)
}

func (g *listenerGroup) remove() {
	for _, l := range g.listeners {
		_ = l.informer.RemoveEventHandler(l) // It refuses only what is no listener.
	}
}

func all[T any](items []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !holds(item) })
}
