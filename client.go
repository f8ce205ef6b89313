package thole

import (
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// Client is a connection to one cluster. It is safe for concurrent use, and
// needs no closing; a program that records Events calls [Client.FlushEvents] before it exits.
//
// A request that the server throttles (429) is sent again after the pause that
// it asks for. After a broken connection or a 502, 503 or 504, only reads,
// applies and dry runs are: any other write might happen twice.
type Client conn.Conn

func (c *Client) connection() *conn.Conn { return (*conn.Conn)(c) }

// Server returns the API server's address.
func (c *Client) Server() string { return c.connection().Server() }

// Context returns the name of the kubeconfig context in use. It is empty in a
// pod, and with [Config.REST].
func (c *Client) Context() string { return c.connection().Context() }

// Namespace returns the default namespace, where new handles start.
func (c *Client) Namespace() string { return c.connection().Namespace() }

// AllowedNamespaces returns [Config.AllowNamespaces], sorted.
func (c *Client) AllowedNamespaces() []string { return c.connection().AllowedNamespaces() }

// Ping checks that the server answers and accepts the credentials. Its error
// tells [ErrUnreachable], [ErrTLS] and [ErrUnauthorized] apart.
func (c *Client) Ping(ctx context.Context) error {
	return c.connection().Probe(ctx, "/api") // Unlike /version, it needs a login.
}

// Version returns the server's version.
func (c *Client) Version(ctx context.Context) (*version.Info, error) {
	data, err := c.connection().Raw(ctx, "/version", codec.JSON)
	if err != nil {
		return nil, err
	}
	var info version.Info
	if err := json.Unmarshal(data, &info); err != nil {
		return nil, fmt.Errorf("the version of %s: %w", c.Server(), err)
	}
	return &info, nil
}

// OpenAPIV2 returns the server's whole OpenAPI 2 document, as JSON.
func (c *Client) OpenAPIV2(ctx context.Context) ([]byte, error) {
	return c.connection().Raw(ctx, "/openapi/v2", codec.JSON)
}

// OpenAPIV3 returns the OpenAPI 3 document of one API version, as JSON.
func (c *Client) OpenAPIV3(ctx context.Context, gv schema.GroupVersion) ([]byte, error) {
	if gv.Group == "" {
		return c.connection().Raw(ctx, "/openapi/v3/api/"+gv.Version, codec.JSON)
	}
	return c.connection().Raw(ctx, "/openapi/v3/apis/"+gv.String(), codec.JSON)
}
