package cli

import (
	"context"
	"errors"
)

func watchObjects(context.Context, *app, getQuery) error { return errors.ErrUnsupported }
