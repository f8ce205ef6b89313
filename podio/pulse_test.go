package podio

import "testing"

func TestSilenceMeansDeathOnlyWithoutAnInnocentCause(t *testing.T) {
	answer := func(p *pulse) { p.tick(); p.pong() }
	for name, test := range map[string]struct {
		history func(*pulse)
		dead    bool
	}{
		"answered before":           {func(p *pulse) { p.wrote(); answer(p); p.listen(true) }, true},
		"we are not reading":        {func(p *pulse) { answer(p); p.listen(false) }, false},
		"our data may be in a jam":  {func(p *pulse) { answer(p); p.wrote(); p.listen(true) }, false},
		"data followed the ping":    {func(p *pulse) { p.tick(); p.wrote(); p.pong(); p.listen(true) }, false},
		"the peer answers no pings": {func(p *pulse) { p.listen(true) }, false},
	} {
		var p pulse
		test.history(&p)
		for range missedPings {
			if !p.tick() {
				t.Errorf("%s: given up too soon", name)
			}
		}
		if dead := !p.tick(); dead != test.dead {
			t.Errorf("%s: dead is %t", name, dead)
		}
	}
}
