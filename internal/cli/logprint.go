package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/thole-dev/thole/internal/cli/internal/screen"
	"github.com/thole-dev/thole/internal/wire/yamltext"
	"github.com/thole-dev/thole/podio"
)

// flushDelay is how long a line waits for others to share its write.
const flushDelay = 10 * time.Millisecond

// A logPrinter writes lines to stdout and the news of their sources to stderr.
type logPrinter struct {
	app              *app
	flags            logsFlags
	prefixChosen     bool
	terminal, colour bool
	line             []byte
	source           podio.Source
	prefix           string // of source
	restarted        bool

	mu  sync.Mutex
	out *bufio.Writer // keeps its first error, for the next write to report
}

func newLogPrinter(a *app, f logsFlags, prefixChosen bool) *logPrinter {
	return &logPrinter{
		app: a, flags: f, prefixChosen: prefixChosen, terminal: isTerminal(a.out), colour: a.terminal(a.out),
		out: bufio.NewWriterSize(a.out, 64<<10),
	}
}

func (p *logPrinter) flush() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.out.Flush()
}

func (p *logPrinter) write(line []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.out.Buffered() == 0 {
		time.AfterFunc(flushDelay, func() { _ = p.flush() })
	}
	_, err := p.out.Write(line)
	return err
}

func (p *logPrinter) print(e podio.LogEvent) error {
	if p.app.output == "json" {
		line, err := logJSON(e)
		if err != nil {
			return err
		}
		return p.write(line)
	}
	if e.Type != podio.Line {
		return p.note(e)
	}
	line := p.line[:0]
	prefixed := p.flags.prefix || !p.prefixChosen && !e.Sole
	if prefixed {
		line = append(line, p.prefixOf(e.Source)...)
	}
	if p.flags.timestamps {
		line = append(e.Time.AppendFormat(line, "2006-01-02T15:04:05.000000000Z07:00"), ' ')
	}
	if p.terminal {
		line = screen.AppendLog(line, e.Text, p.colour)
	} else {
		line = append(line, e.Text...)
	}
	if !e.Partial || !e.Sole || p.terminal {
		line = append(line, '\n')
	}
	p.line = line
	return p.write(line)
}

func (p *logPrinter) nameOf(s podio.Source) string {
	if p.flags.allNamespaces {
		return s.Namespace + "/" + s.String()
	}
	return s.String()
}

func (p *logPrinter) prefixOf(s podio.Source) string {
	if s == p.source {
		return p.prefix
	}
	p.source, p.prefix = s, "["+p.nameOf(s)+"] "
	if p.colour {
		colours := []int{32, 33, 34, 35, 36, 92, 93, 94, 95, 96} // not red, which reads as an error
		hash := fnv.New32a()
		_, _ = hash.Write([]byte(s.Pod))
		p.prefix = screen.Paint(fmt.Sprint(colours[int(hash.Sum32()>>1)%len(colours)]), "["+p.nameOf(s)+"]") + " "
	}
	return p.prefix
}

func (p *logPrinter) note(e podio.LogEvent) error {
	var text string
	switch follow := p.flags.opts.Follow; {
	case e.Type == podio.Started && follow && (!e.Sole || p.restarted):
		text = "started"
	case e.Type == podio.Ended && follow && e.ExitCode != nil:
		text, p.restarted = fmt.Sprintf("exited with code %d", *e.ExitCode), true
	case e.Type == podio.Ended && follow:
		text = "ended"
	case e.Type == podio.Gap:
		text = "lines may be missing here: the node no longer serves that part of the log"
	case e.Type == podio.Retrying:
		text = "trying again: " + e.Err.Error()
	case e.Type == podio.Waiting, e.Type == podio.Failed && !e.Sole:
		text = e.Err.Error()
	default:
		return nil
	}
	err := p.flush()
	p.app.notef("%s: %s", p.nameOf(e.Source), text)
	return err
}

func logJSON(e podio.LogEvent) ([]byte, error) {
	record := struct {
		Type      podio.LogEventType `json:"type"`
		Namespace string             `json:"namespace"`
		Pod       string             `json:"pod"`
		UID       string             `json:"uid"`
		Container string             `json:"container"`
		Time      time.Time          `json:"time,omitzero"`
		Text      *string            `json:"text,omitempty"`
		Base64    []byte             `json:"base64,omitempty"`
		Partial   bool               `json:"partial,omitempty"`
		ExitCode  *int               `json:"exitCode,omitempty"`
		Error     string             `json:"error,omitempty"`
	}{Type: e.Type, Namespace: e.Namespace, Pod: e.Pod, UID: string(e.UID), Container: e.Container, Time: e.Time, Partial: e.Partial, ExitCode: e.ExitCode}
	if e.Type == podio.Line {
		record.Text = new(string(e.Text))
		if !utf8.Valid(e.Text) {
			record.Base64 = e.Text
		}
	}
	if e.Err != nil {
		record.Error = e.Err.Error()
	}
	return jsonLine(record)
}

// jsonLine returns a value as one line of JSON. It also escapes the control
// characters that JSON allows, on which some terminals act.
func jsonLine(value any) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return yamltext.Escape(encoded.Bytes()), err
}
