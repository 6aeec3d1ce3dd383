// Package service holds what the providers share: a bounded HTTP client, errors
// that name their fix, and the removal of credentials from what a server says.
package service

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"

	"github.com/cellar/cellar/agent"
)

// Service is a provider, as a user sets it up.
type Service struct {
	Name string
	// Key and URL name the variables that hold the credential and the address.
	Key, URL string
}

// CheckURL refuses a base URL that is set and cannot work.
func (s Service) CheckURL(base string) error {
	if parsed, err := url.Parse(base); base != "" && (err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https") {
		return fmt.Errorf("%s: the base URL is malformed: set %s to one that starts with http:// or https://", s.Name, s.URL)
	}
	return nil
}

// CheckEffort refuses an effort that is set and is none of the provider's levels.
func (s Service) CheckEffort(effort string, levels ...string) error {
	if effort != "" && !slices.Contains(levels, effort) {
		return fmt.Errorf("%s: the effort cannot be %.40q: give one of %s", s.Name, effort, strings.Join(levels, ", "))
	}
	return nil
}

// Failed explains an error that came with no response, or in the middle of one.
func (s Service) Failed(err error) error {
	if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" {
		return fmt.Errorf("cannot connect: %w; check the network, and %s if it is set", dial, s.URL)
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return errors.New("the reply is over 128 MiB: set a limit on its tokens")
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) {
		return Unfinished()
	}
	if request, ok := errors.AsType[*url.Error](err); ok { // a gateway's URL may hold its key
		err = request.Err
	}
	if errors.Is(err, errNoStream) {
		return fmt.Errorf("%w: check %s, and any proxy", err, s.URL)
	}
	return err
}

// Unfinished is the error for a stream that ends with no reason. Its reply may hold half a program.
func Unfinished() error {
	return &agent.BusyError{Err: errors.New("the connection ended before the reply did, and nothing of it was run")}
}
