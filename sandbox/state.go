package sandbox

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strconv"
)

const (
	stateFile   = "state.json"
	stateFormat = 1
)

// state is what a cluster's folder says about it. It is written once the
// cluster is ready, so a folder without it is from a start that was cut short.
type state struct {
	Format         int      `json:"format"`
	Port           int      `json:"port"`
	Version        string   `json:"version"`
	ProgramDir     string   `json:"programDir"`
	Programs       []string `json:"programs"`
	EgressSocket   string   `json:"egressSocket,omitempty"`
	APIServerFlags []string `json:"apiServerFlags,omitempty"`
}

func (s state) address() string { return net.JoinHostPort(loopback, strconv.Itoa(s.Port)) }

func (f folder) writeState(s state) error {
	data, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return f.write(stateFile, append(data, '\n'))
}

// readState returns false for a missing or damaged state. That of a later
// format is an error, since this version cannot know how to stop its cluster.
func (f folder) readState() (state, bool, error) {
	var s state
	data, err := os.ReadFile(f.path(stateFile))
	if os.IsNotExist(err) {
		return s, false, nil
	} else if err != nil {
		return s, false, err
	}
	intact := json.Unmarshal(data, &s) == nil
	if s.Format > stateFormat {
		return s, false, fmt.Errorf("%s has format %d, from a later version of thole: use that version to stop it", f.path(stateFile), s.Format)
	}
	return s, intact && s.Format == stateFormat && len(s.Programs) > 0, nil
}
