package cellar_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func (r *rig) start(line string, options ...cellar.Option) *cellar.Command {
	r.t.Helper()
	command, err := r.sandbox("key").Start(r.t.Context(), line, options...)
	must(r.t, err)
	return command
}

// printer starts a command that prints what it is sent, until the channel is closed.
func (r *rig) printer() (*cellar.Command, chan<- string) {
	texts := make(chan string)
	r.fake.Handle("printer", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		for text := range texts {
			call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: text})
		}
		return cellar.Result{}, nil
	})
	return r.start("printer"), texts
}

// follow returns once the follower is listening.
func follow(ctx context.Context, command *cellar.Command, listen func(cellar.Output)) *call {
	c := &call{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.result, c.err = command.Follow(ctx, listen)
	}()
	synctest.Wait()
	return c
}

func into(heard *string) func(cellar.Output) {
	return func(output cellar.Output) { *heard += output.Text }
}

func TestOnlyWaitingForACommandKeepsItsSandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{})
		sandbox, command := r.sandbox("key"), r.start("hang")
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Hour)
		defer cancel()
		wantError(t, second(command.Wait(ctx)), context.DeadlineExceeded)
		wantEqual(t, "the running commands", len(sandbox.Commands()), 1)

		left := time.Now()
		<-command.Done()
		<-sandbox.Done()
		wantEqual(t, "the forgotten command's life", time.Since(left), cellar.DefaultLimits().TTL)
		wantOutcome(t, follow(t.Context(), command, nil).wait(t), cellar.StatusCancelled, cellar.StateLost, "expired")
	})
}

func TestCommandsAreCappedAndAResetEndsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{})
		sandbox := r.sandbox("key")
		for i := range 64 {
			r.start(fmt.Sprint("hang ", i))
		}
		wantError(t, second(sandbox.Start(t.Context(), "hang")), cellar.ErrFull, "64 background commands")
		oldest := sandbox.Commands()[0]
		wantEqual(t, "the oldest", oldest.Line(), "hang 0")
		oldest.Kill()
		wantOutcome(t, follow(t.Context(), oldest, nil).wait(t), cellar.StatusCancelled, "")

		newest := r.start("hang")
		must(t, sandbox.Reset(t.Context()))
		wantEqual(t, "the commands after a reset", len(sandbox.Commands()), 0)
		wantOutcome(t, follow(t.Context(), newest, nil).wait(t), cellar.StatusCancelled, cellar.StateLost, "reset")
		wantEqual(t, "a command from before", sandbox.Command(newest.PID()), nil)
	})
}

func TestACommandThatCannotStartIsAnErrorAndTakesNoPlace(t *testing.T) {
	r := newRig(t, cellar.Config{})
	sandbox := r.sandbox("key")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, second(sandbox.Start(ended, "true")), context.Canceled)
	wantError(t, second(sandbox.Start(t.Context(), "a\x00")), cellar.ErrInvalid, "NUL")
	wantError(t, second(sandbox.Start(t.Context(), "true", cellar.WithDir("a\x00"))), cellar.ErrInvalid, "NUL")
	wantError(t, second(sandbox.Run(t.Context(), "1", cellar.WithDir("a"))), cellar.ErrInvalid, "os.chdir")
	wantEqual(t, "the calls and commands", len(r.fake.Calls())+len(sandbox.Commands()), 0)
}

func TestEndedCommandsAreRememberedWithinBounds(t *testing.T) {
	for size, kept := range map[int]int{1: 256, 900 << 10: 4} { // the output is held twice: unheard, and in the result
		r := newRig(t, cellar.Config{})
		r.fake.On("", cellar.Result{Stdout: strings.Repeat("x", size)})
		var commands []*cellar.Command
		for range kept + 1 {
			commands = append(commands, r.start("say"))
			<-commands[len(commands)-1].Done()
		}
		wantEqual(t, "the oldest", r.sandbox("key").Command(commands[0].PID()), nil)
		wantEqual(t, "the next", r.sandbox("key").Command(commands[1].PID()), commands[1])
	}
}

func TestFollowersShareOutputAndTheFirstGetsWhatNobodyHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		command, texts := newRig(t, cellar.Config{}).printer()
		texts <- "early "
		synctest.Wait()
		var first, second string
		followers := []*call{follow(t.Context(), command, into(&first)), follow(t.Context(), command, into(&second))}
		texts <- "late"
		close(texts)
		for _, follower := range followers {
			wantEqual(t, "the result's stdout", follower.wait(t).Stdout, "early late")
		}
		wantEqual(t, "what they heard", first+"|"+second, "early late|late")
	})
}

func TestUnheardOutputIsWholeAtFirstAndThenBounded(t *testing.T) {
	for delay, want := range map[time.Duration]int{0: 50 * 936, time.Minute: 10 * 936} {
		synctest.Test(t, func(t *testing.T) {
			command, texts := newRig(t, withLimits(cellar.Limits{Output: 10_000})).printer()
			go func() {
				for range 50 {
					texts <- strings.Repeat("x", 936)
				}
				close(texts)
			}()
			synctest.Wait()
			time.Sleep(delay)
			var heard string
			follow(t.Context(), command, into(&heard)).wait(t)
			wantEqual(t, fmt.Sprint("the bytes heard after ", delay), len(heard), want)
		})
	}
}

func TestAStuckFollowerIsDroppedAndTheOthersGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		command, texts := newRig(t, cellar.Config{}).printer()
		var heard string
		stuck := follow(t.Context(), command, func(cellar.Output) { time.Sleep(time.Hour) })
		steady := follow(t.Context(), command, into(&heard))
		began := time.Now()
		for _, text := range []string{"a", "b", "c"} {
			texts <- text
		}
		close(texts)
		steady.wait(t)
		wantEqual(t, "what the other heard", heard, "abc")
		wantEqual(t, "the delay", time.Since(began), 5*time.Second)
		wantError(t, stuck.error(), cellar.ErrFull, "follow it again")
	})
}

func TestASlowFollowerOfAKilledCommandDoesNotCostTheSandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, cellar.Config{})
		command, texts := r.printer()
		slow := follow(t.Context(), command, func(cellar.Output) { time.Sleep(4 * time.Second) })
		command.Kill()
		for range 100 {
			texts <- "last words"
		}
		close(texts)
		wantOutcome(t, follow(t.Context(), command, nil).wait(t), cellar.StatusCancelled, "")
		wantError(t, slow.error(), cellar.ErrFull)
		wantOutcome(t, r.run("key", ""), cellar.StatusOK, cellar.StateKept)
	})
}

func TestFailedInputStopsTheCommandAndSaysWhy(t *testing.T) {
	r := newRig(t, cellar.Config{})
	r.fake.Handle("cat", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		_, _ = io.Copy(io.Discard, call.Stdin)
		return cellar.Result{}, nil
	})
	for input, status := range map[io.Reader]cellar.Status{
		strings.NewReader("whole"): cellar.StatusOK, iotest.ErrReader(errors.New("the disk broke")): cellar.StatusError,
	} {
		result, err := r.sandbox("key").Shell(t.Context(), "cat", cellar.WithStdin(input))
		must(t, err)
		wantEqual(t, "the status", result.Status, status)
		wantEqual(t, "whether the hint names the cause", strings.Contains(result.Hint, "the disk broke"), status != cellar.StatusOK)
	}
}

// lasting is a back end whose sandboxes keep their own TTL.
type lasting struct {
	hooked
	cellar.Finder
}

type renewable struct {
	cellar.Instance
	renewals *atomic.Int32
}

func (r renewable) Renew(context.Context, time.Duration) error {
	r.renewals.Add(1)
	return nil
}

func TestWaitingRenewsASandboxThatKeepsItsOwnTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, renewals := &cellartest.Fake{}, &atomic.Int32{}
		r := rigOn(t, lasting{hooked: hooked{Fake: fake, create: func(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
			instance, err := fake.Create(ctx, request)
			return renewable{instance, renewals}, err
		}}}, fake, cellar.Config{})
		sandbox, _, err := r.Open(t.Context(), "", cellar.Spec{})
		must(t, err)
		command, err := sandbox.Start(t.Context(), "hang")
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 55*time.Minute)
		defer cancel()
		wantError(t, second(command.Wait(ctx)), context.DeadlineExceeded)
		<-sandbox.Done()
		wantEqual(t, "the renewals, one each ten minutes of waiting", renewals.Load(), 6)
	})
}

func TestAProcessTakesInputAndSignals(t *testing.T) {
	r, ctx := newRig(t, cellar.Config{}), t.Context()
	r.fake.Handle("cat", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		input, err := io.ReadAll(call.Stdin)
		return cellar.Result{Stdout: string(input)}, err
	})
	cat := r.start("cat", cellar.WithStdin(strings.NewReader("first ")), cellar.WithOpenInput())
	must(t, cat.Write(ctx, []byte("second")))
	must(t, cat.Signal(ctx, cellar.SignalTerminate))
	wantError(t, cat.Signal(ctx, "TERM"), cellar.ErrInvalid, "SIGTERM")
	cat.CloseInput()
	result, err := cat.Wait(ctx)
	must(t, err)
	wantEqual(t, "the input", result.Stdout, "first second")
	wantError(t, cat.Write(ctx, []byte("late")), cellar.ErrInputClosed)
	must(t, cat.Signal(ctx, cellar.SignalInterrupt))
	wantEqual(t, "the signals sent", fmt.Sprint(r.fake.Sandboxes()[0].Signals()), "[SIGTERM]")

	wantError(t, r.start("hang").Write(ctx, nil), cellar.ErrInputClosed)
	wantError(t, second(r.sandbox("key").Shell(ctx, "cat", cellar.WithOpenInput())), cellar.ErrInvalid, "background")
	deaf := r.start("hang", cellar.WithOpenInput())
	brief, cancel := context.WithTimeout(ctx, time.Millisecond)
	defer cancel()
	wantError(t, deaf.Write(brief, []byte("unread")), context.DeadlineExceeded)
	must(t, deaf.Signal(ctx, cellar.SignalKill))
	must(t, second(deaf.Wait(ctx)))
	wantError(t, deaf.Write(ctx, nil), cellar.ErrInputClosed)
}
