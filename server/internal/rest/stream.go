package rest

import (
	"context"
	"io"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/jsonstream"
	"github.com/cellar/cellar/server/internal/tenancy"
	"github.com/cellar/cellar/server/internal/web"
)

// stream sends server-sent events.
type stream struct{ *web.Stream }

// openStream returns a context that carries the stream, for host functions, and ends if the stream breaks.
func (x *exchange) openStream() (context.Context, *stream) {
	s := &stream{x.OpenStream(api.EventStream, []byte(":\n\n"))}
	return tenancy.WithCaller(s.Ctx, x.caller(s)), s
}

func event(name string, data any) web.Piece {
	return func(w io.Writer) error { return jsonstream.Write(w, "event: "+name+"\ndata: ", data, "\n\n") }
}

func (s *stream) send(name string, data any) error { return s.Send(event(name, data)) }
func (s *stream) last(name string, data any) error { return s.Finish(event(name, data)) }
func (s *stream) output(output cellar.Output)      { _ = s.send(string(output.Kind), outputJSON(output)) }
