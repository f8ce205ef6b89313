package child

import (
	"errors"
	"os"
	"syscall"
	"testing"
)

func init() {
	// Go does not count memory that is mapped by hand, so this child never notices its own size.
	Serve("map", func(c Conn) error {
		memory, err := syscall.Mmap(-1, 0, 3*maxMemory, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
		for i := 0; i < len(memory); i += os.Getpagesize() {
			memory[i] = 1
		}
		return errors.Join(err, c.Encode("done"))
	})
}

func TestAChildThatDoesNotNoticeItsSizeIsEndedFromOutside(t *testing.T) {
	err := Run(t.Context(), "map", func(c Conn) error { return c.Decode(new(string)) })
	if !errors.Is(err, errMemory) {
		t.Errorf("got %v", err)
	}
}
