package api

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/conn"
)

const (
	// namesLast is how long a question or a list is remembered.
	namesLast = time.Second
	mostNames = 500
)

// Names lets many runs learn from one list which of their objects do not exist yet. The zero value is ready.
type Names struct {
	mu    sync.Mutex
	lists map[place]map[*conn.Conn]*nameList
}

type place struct {
	kind      schema.GroupKind
	namespace string
}

// nameList has the names of one place, and those that have been written there since. Before there is a list, it marks a question.
type nameList struct {
	began    time.Time
	done     chan struct{}
	names    sets.Set[string]
	complete bool
}

// Absent reports whether a list that began after due shows that the object does not exist, and no run has written it since.
// The first question about a place is not worth a list. The labels must select the object, if it exists.
func (c *Client) Absent(ctx context.Context, at object.Address, labels string, due time.Time) bool {
	n, where := c.Names, place{at.ID.GroupKind(), at.ID.Namespace}
	n.mu.Lock()
	defer n.mu.Unlock()
	list := n.lists[where][c.Conn]
	switch {
	case list == nil:
		n.forgetLater(where, c.Conn, n.add(where, c.Conn))
		return false
	case list.began.Before(due):
		list = n.add(where, c.Conn)
		list.began, list.done = time.Now(), make(chan struct{})
		n.mu.Unlock()
		items, complete, _ := List[metav1.PartialObjectMetadata](ctx, c, Listing{Kind: at.Kind, Namespace: where.namespace, Labels: labels, Most: mostNames})
		n.mu.Lock()
		for _, item := range items {
			list.names.Insert(item.Name)
		}
		list.complete = complete // After an error it is not, and the caller asks by name.
		close(list.done)
		n.forgetLater(where, c.Conn, list)
	default:
		n.mu.Unlock()
		select {
		case <-list.done:
		case <-ctx.Done():
		}
		n.mu.Lock()
	}
	// One that has been replaced has missed the writes since.
	return n.lists[where][c.Conn] == list && list.complete && !list.names.Has(at.ID.Name)
}

func (n *Names) add(where place, reader *conn.Conn) *nameList {
	if n.lists == nil {
		n.lists = map[place]map[*conn.Conn]*nameList{}
	}
	if n.lists[where] == nil {
		n.lists[where] = map[*conn.Conn]*nameList{}
	}
	n.lists[where][reader] = &nameList{names: sets.New[string]()}
	return n.lists[where][reader]
}

func (n *Names) forgetLater(where place, reader *conn.Conn, list *nameList) {
	time.AfterFunc(namesLast, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.lists[where][reader] == list {
			delete(n.lists[where], reader)
		}
		if len(n.lists[where]) == 0 {
			delete(n.lists, where)
		}
	})
}

// wrote notes a write that has ended, however that was.
func (n *Names) wrote(req conn.Request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	where := place{req.Kind.GroupKind(), req.Namespace}
	if req.Name == "" {
		delete(n.lists, where)
	}
	for _, list := range n.lists[where] {
		list.names.Insert(req.Name)
	}
}
