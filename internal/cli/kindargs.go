package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// kindArg is a kind from the command line, and one object of it unless name is empty.
type kindArg struct {
	kind thole.Kind
	name string
	// byCategory marks a kind that a category such as "all" brought in.
	byCategory bool
}

// resolveKindArgs reads kubectl's two forms: KIND[,KIND…] [NAME…] and KIND/NAME….
func resolveKindArgs(ctx context.Context, c *thole.Client, args []string) ([]kindArg, error) {
	var found []kindArg
	if !slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, "/") }) {
		if slices.Contains(args, "") {
			return nil, usagef("a kind or a name is empty")
		}
		kinds, err := resolveKindList(ctx, c, args[0])
		if err != nil || len(args) == 1 {
			return kinds, err
		}
		for _, arg := range kinds {
			for _, arg.name = range args[1:] {
				found = append(found, arg)
			}
		}
		return found, nil
	}
	for _, arg := range args {
		text, name, _ := strings.Cut(arg, "/")
		if text == "" || name == "" || strings.Contains(name, "/") {
			return nil, usagef("%q is not KIND/NAME; give either KIND/NAME… or KIND NAME…", arg)
		}
		kind, err := c.Resolve(ctx, text)
		if err != nil {
			return nil, err
		}
		found = append(found, kindArg{kind: kind, name: name})
	}
	return found, nil
}

// resolveKindList reads kinds and categories separated by commas, and returns each kind once.
func resolveKindList(ctx context.Context, c *thole.Client, list string) ([]kindArg, error) {
	var found []kindArg
	for text := range strings.SplitSeq(list, ",") {
		kinds, category, err := (*conn.Conn)(c).Kinds().Expand(ctx, text)
		if err != nil {
			return nil, err
		}
		for _, kind := range kinds {
			if !slices.ContainsFunc(found, func(other kindArg) bool { return other.kind.GroupKind() == kind.GroupKind() }) {
				found = append(found, kindArg{kind: kind, byCategory: category})
			}
		}
	}
	return found, nil
}

func exactlyOne(given ...bool) bool {
	first := slices.Index(given, true)
	return first >= 0 && !slices.Contains(given[first+1:], true)
}

// kindSlash returns kubectl's "deployment.apps/web".
func kindSlash(kind thole.Kind, name string) string {
	return strings.ToLower(kind.String()) + "/" + name
}
