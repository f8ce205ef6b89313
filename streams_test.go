package thole_test

import (
	"net/http"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestOnlySoManyTricklingRepliesGetAConnectionOfTheirOwn(t *testing.T) {
	c := sandboxtest.Client(t)
	open := func(trickles bool) *http.Response {
		request := conn.Request{Verb: conn.Watch, Kind: testkit.Must(c.Resolve(ctx, "configmaps")), Namespace: c.Namespace(), Trickles: trickles}
		return testkit.Must((*conn.Conn)(c).Stream(t.Context(), request))
	}
	testkit.Equal(t, "an ordinary reply's HTTP version", open(false).ProtoMajor, 2)
	var last *http.Response
	for range 32 {
		last = open(true)
		testkit.Equal(t, "a trickling reply's", last.ProtoMajor, 1)
	}
	testkit.Equal(t, "the 33rd's", open(true).ProtoMajor, 2)
	testkit.Check(t, last.Body.Close())
	testkit.Equal(t, "the one's that follows a close", open(true).ProtoMajor, 1)
}
