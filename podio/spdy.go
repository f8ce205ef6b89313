package podio

import (
	"bufio"
	"io"
	"net/http"
	"sync"

	"github.com/moby/spdystream/spdy"
)

// A session is the client's side of a SPDY connection. It has one reader, so
// that, unlike with client-go's, frames keep their order across streams, and
// the end of a stream differs from the end of the connection.
type session struct {
	*pulse
	framer *spdy.Framer

	writing sync.Mutex
	buffer  *bufio.Writer
	nextID  spdy.StreamId
}

// A frame is news of one stream.
type frame struct {
	stream   spdy.StreamId
	accepted bool
	data     []byte
	last     bool
}

func newSession(raw io.ReadWriteCloser) (*session, error) {
	s := &session{buffer: bufio.NewWriterSize(raw, socketBuffer+64), nextID: 1}
	s.pulse = newPulse(raw, func() { _ = s.write(&spdy.PingFrame{Id: 1}) }) // A client's pings have odd numbers.
	var err error
	// The buffer is small, so that payloads go past it without a copy.
	if s.framer, err = spdy.NewFramer(s.buffer, bufio.NewReaderSize(raw, 512)); err != nil {
		_ = raw.Close()
		return nil, err
	}
	return s, nil
}

func (s *session) write(f spdy.Frame) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.framer.WriteFrame(f); err != nil {
		return err
	}
	return s.buffer.Flush()
}

// reserve returns the number of a new stream. Streams must be opened in that order.
func (s *session) reserve() spdy.StreamId {
	s.nextID += 2
	return s.nextID - 2
}

func (s *session) open(id spdy.StreamId, header http.Header) error {
	return s.write(&spdy.SynStreamFrame{StreamId: id, Headers: header})
}

func (s *session) send(id spdy.StreamId, data []byte) error {
	s.wrote()
	return s.write(&spdy.DataFrame{StreamId: id, Data: data})
}

func (s *session) finish(id spdy.StreamId) error {
	return s.write(&spdy.DataFrame{StreamId: id, Flags: spdy.DataFlagFin})
}

func (s *session) read() (frame, error) {
	for {
		s.listen(true)
		next, err := s.framer.ReadFrame()
		s.listen(false)
		if err != nil {
			return frame{}, s.blame(err)
		}
		switch f := next.(type) {
		case *spdy.DataFrame:
			return frame{stream: f.StreamId, data: f.Data, last: f.Flags&spdy.DataFlagFin != 0}, nil
		case *spdy.SynReplyFrame:
			return frame{stream: f.StreamId, accepted: true, last: f.CFHeader.Flags&spdy.ControlFlagFin != 0}, nil
		case *spdy.RstStreamFrame:
			return frame{stream: f.StreamId, last: true}, nil
		case *spdy.GoAwayFrame:
			return frame{}, io.EOF
		case *spdy.PingFrame:
			// The server's own pings go unanswered: it ignores that, and a write here could block reading.
			if f.Id%2 == 1 {
				s.pong()
			}
		}
	}
}
