package cli

import "github.com/thole-dev/thole/podio"

// podTarget reads POD or KIND/NAME from the first argument, unless there is a
// selector, and returns the other arguments.
func podTarget(args []string, selector string) (podio.Target, []string, error) {
	if selector != "" {
		return podio.Selector(selector), args, nil
	}
	if len(args) == 0 {
		return podio.Target{}, nil, usagef("name a POD or KIND/NAME, or give a selector with -l")
	}
	target, err := podio.ParseTarget(args[0])
	if err != nil {
		return target, nil, usagef("%w", err)
	}
	return target, args[1:], nil
}
