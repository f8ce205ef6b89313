package thole_test

import (
	"net/http"
	"testing"

	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestOnlySoManyTricklingRepliesGetAConnectionOfTheirOwn(t *testing.T) {
	c := sandboxtest.Client(t)
	open := func(trickles bool) *http.Response {
		request := conn.Request{Verb: conn.Watch, Kind: must(c.Resolve(ctx, "configmaps")), Namespace: c.Namespace(), Trickles: trickles}
		return must((*conn.Conn)(c).Stream(t.Context(), request))
	}
	equal(t, "an ordinary reply's HTTP version", open(false).ProtoMajor, 2)
	var last *http.Response
	for range 32 {
		last = open(true)
		equal(t, "a trickling reply's", last.ProtoMajor, 1)
	}
	equal(t, "the 33rd's", open(true).ProtoMajor, 2)
	check(t, last.Body.Close())
	equal(t, "the one's that follows a close", open(true).ProtoMajor, 1)
}
