package hosted

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/hosted/cloudapi"
)

const (
	maxInline = 128 << 10 // a longer request goes as a file
	// One reply has room for this much of each stream, of displays and of the value.
	sessionOutput   = 4 << 20
	sessionDisplays = 32 << 20
	maxResends      = 4
	resendDelay     = 250 * time.Millisecond
	leaveTimeout    = 30 * time.Second
)

// Program is Python for a service to run, with the files to put in its working directory first.
type Program struct {
	Code  string
	Files map[string][]byte
}

// Printed is what a program left.
type Printed struct {
	Stdout, Stderr string
	Files          map[string][]byte
}

// Service runs a program in an interpreter that lasts. Once it has sent the
// program, it waits for as long as lasting does. Its error has [cloudapi.ErrUncertain]
// if the program may have run, and [cellar.ErrExpired] if the interpreter is gone.
type Service func(ctx, lasting context.Context, program Program) (Printed, error)

// Options describes a session's guest.
type Options struct {
	// Name picks the guest within the service's interpreter. One that is running is joined.
	Name string
	// Alone says that the service's sandbox is deleted with the session.
	Alone bool
	// Shared says that the guest outlasts the session.
	Shared bool
	Env    map[string]string
	Spec   cellar.Spec
}

// Session is a guest in a service's sandbox. With ID, Renew, Reset, Detach and Close, it is a [cellar.Instance].
type Session struct {
	client.Requests
	fallback
	service Service
	options Options
	// prefix starts the names of this session's calls.
	prefix string
	life   context.Context
	end    context.CancelCauseFunc
	// turn lets one program run at a time, as the service's interpreter does.
	turn chan struct{}

	mu        sync.Mutex
	abandoned []string
}

// fallback lies a level deeper than [client.Requests], whose methods therefore win.
type fallback struct{ cellar.UnsupportedInstance }

// Features lists what every session can do.
func Features() []cellar.Feature {
	return []cellar.Feature{
		cellar.FeatureState, cellar.FeatureKernels, cellar.FeatureInterrupt,
		cellar.FeatureShell, cellar.FeatureStdin, cellar.FeatureFiles, cellar.FeatureEnv, cellar.FeatureKernelOptions,
	}
}

// Start starts a guest, or joins it.
func Start(ctx context.Context, service Service, options Options) (*Session, error) {
	s := &Session{service: service, options: options, prefix: rand.Text(), turn: make(chan struct{}, 1)}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.Requests = client.Relay(s.request).Requests()
	answer, err := s.deliver(ctx, ctx, s.starting())
	if err == nil && answer.State != "" {
		err = cannotStart(answer)
	}
	if err == nil {
		return s, nil
	}
	if errors.Is(err, cloudapi.ErrUncertain) && !options.Alone && !options.Shared { // nothing else would ever end the guest
		limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
		defer cancel()
		_ = s.Leave(limited)
	}
	s.end(err)
	return nil, err
}

func (s *Session) starting() request {
	return request{Start: newStart(s.options.Env, s.options.Spec, sessionOutput, sessionDisplays)}
}

// Err implements [cellar.Instance].
func (s *Session) Err() error { return context.Cause(s.life) }

// Life ends when the session does.
func (s *Session) Life() context.Context { return s.life }

// Ping uses the service's sandbox, and does nothing in it.
func (s *Session) Ping(ctx context.Context) error {
	_, err := s.exchange(ctx, ctx, request{})
	return err
}

// Restart replaces the guest with an empty one, in one request, so that no other finds it missing.
func (s *Session) Restart(ctx context.Context) error {
	r := s.starting()
	r.Start.Anew = true
	_, err := s.exchange(ctx, ctx, r)
	return err
}

// End makes calls return, and tells the service nothing.
func (s *Session) End() { s.end(cellar.ErrClosed) }

// Leave is End for a sandbox that stays. It drops this session's transfers, and ends a guest that is not shared.
func (s *Session) Leave(ctx context.Context) error {
	live := s.Err() == nil
	if s.End(); live {
		_, err := s.deliver(ctx, ctx, request{Abandon: []string{s.prefix}, Stop: !s.options.Shared})
		return err
	}
	return nil
}

// exchange makes one request in its turn. Its error has [cloudapi.ErrUncertain] if the request may have been acted on.
func (s *Session) exchange(ctx, lasting context.Context, r request) (*reply, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, cmp.Or(s.Err(), ctx.Err())
	case <-s.life.Done():
		return nil, s.Err()
	}
	if err := s.Err(); err != nil {
		return nil, err
	}
	lasting, cancel := context.WithCancel(lasting)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	s.mu.Lock()
	r.Abandon = s.abandoned
	s.mu.Unlock()

	answer, err := s.deliver(ctx, lasting, r)
	switch {
	case errors.Is(err, cellar.ErrExpired):
		s.end(err)
	case err != nil && s.Err() != nil:
		err = cloudapi.Uncertain(s.Err())
	case err != nil:
	case answer.State == stateGone || answer.State == stateDied:
		err = fmt.Errorf("%w: %s", cellar.ErrLost, answer.reason())
		if s.end(err); answer.State == stateDied {
			err = cloudapi.Uncertain(err)
		}
	default:
		s.mu.Lock()
		s.abandoned = s.abandoned[len(r.Abandon):]
		s.mu.Unlock()
	}
	return answer, err
}

// deliver has a request acted on at most once. After a failure that leaves that
// in doubt it asks the relay, and sends the request again only if it never came.
func (s *Session) deliver(ctx, lasting context.Context, r request) (*reply, error) {
	r.Guest = s.options.Name
	for resends := 0; ; resends++ {
		r.Ticket = rand.Text()
		answer, failure := s.send(ctx, lasting, r)
		if !errors.Is(failure, cloudapi.ErrUncertain) {
			return answer, failure
		}
		answer, err := s.recall(lasting, r.Ticket)
		switch {
		case errors.Is(err, cellar.ErrExpired):
			return nil, cloudapi.Uncertain(err)
		case err != nil:
			return nil, failure
		case answer.State == stateGone && r.Start == nil:
			answer.State = stateDied // and took with it what it knew
			return answer, nil
		case answer.State == "" || answer.State == stateDied || answer.State == stateReset:
			return answer, nil
		case answer.State != stateUnseen && answer.State != stateGone:
			return nil, failure
		case resends == maxResends || cloudapi.Sleep(ctx, resendDelay<<resends) != nil:
			return nil, errors.New(failure.Error()) // no longer in doubt
		}
	}
}

func (s *Session) recall(ctx context.Context, ticket string) (*reply, error) {
	for attempt := 0; ; attempt++ {
		answer, err := s.send(ctx, ctx, request{Guest: s.options.Name, Ticket: ticket, Recall: true})
		if !errors.Is(err, cloudapi.ErrUncertain) || attempt == maxResends || cloudapi.Sleep(ctx, resendDelay<<attempt) != nil {
			return answer, err
		}
	}
}

func (s *Session) send(ctx, lasting context.Context, r request) (*reply, error) {
	r.ReplyFile = "cellar-reply-" + rand.Text() + ".bin"
	var p Program
	if packed := r.pack(); len(packed) <= maxInline {
		p.Code = program(r.Start != nil, packed, "")
	} else {
		name := "cellar-request-" + r.Ticket + ".bin"
		p.Code, p.Files = program(r.Start != nil, nil, name), map[string][]byte{name: packed}
	}
	printed, err := s.service(ctx, lasting, p)
	if err != nil {
		return nil, err
	}
	answer, err := readReply(printed.Stdout, printed.Files[r.ReplyFile])
	if err != nil {
		return nil, cloudapi.Uncertain(fmt.Errorf("%w; it said: %s", err, cloudapi.Printable(cmp.Or(printed.Stderr, printed.Stdout, "nothing"))))
	}
	return answer, nil
}
