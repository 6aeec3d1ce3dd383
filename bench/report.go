package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"math"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

//go:embed peers.py
var peersScript string

type bench struct {
	python, binary, chart string
	scale                 float64
	met, missed           int
}

// samples are in seconds.
type samples []float64

func (s samples) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	return sorted[int(math.Ceil(q*float64(len(sorted))))-1]
}

func (s samples) median() float64 { return s.quantile(0.5) }

func (s samples) show(label string) samples {
	fmt.Printf("%-58s %7.3f ms %7.3f ms  n=%d\n", label, 1000*s.median(), 1000*s.quantile(0.99), len(s))
	return s
}

// measure times action count times. What action returns runs afterwards, off the clock.
func measure(count int, action func() (after func(), err error)) (samples, error) {
	taken := make(samples, count)
	for i := range taken {
		started := time.Now()
		after, err := action()
		taken[i] = time.Since(started).Seconds()
		if err != nil {
			return nil, err
		}
		if after != nil {
			after()
		}
	}
	return taken, nil
}

// measureWarm times action count times, after as many unmeasured calls as the peers get.
func measureWarm(count int, action func() error) (samples, error) {
	const warmUp = 200
	taken, err := measure(warmUp+count, func() (func(), error) { return nil, action() })
	if err != nil {
		return nil, err
	}
	return taken[warmUp:], nil
}

// peer times one of peers.py's peers.
func (b *bench) peer(ctx context.Context, name string, count int, cell string, env ...string) (samples, error) {
	var stderr strings.Builder
	command := exec.CommandContext(ctx, b.python, "-c", peersScript, name, strconv.Itoa(count), cell)
	command.Stderr, command.Env = &stderr, append(command.Environ(), env...)
	output, err := command.Output()
	if err != nil {
		lines := strings.Split(strings.TrimSpace(stderr.String()), "\n")
		return nil, fmt.Errorf("%s: %w: %s", name, err, lines[len(lines)-1])
	}
	var taken samples
	err = json.Unmarshal(output, &taken)
	return taken, err
}

func (b *bench) atLeast(label string, got, want float64) {
	b.judge(label, got, "≥", want, got >= want)
}
func (b *bench) atMost(label string, got, want float64) {
	b.judge(label, got, "≤", want, got <= want)
}

func (b *bench) judge(label string, got float64, relation string, want float64, ok bool) {
	verdict := "met"
	if ok {
		b.met++
	} else {
		verdict = "MISSED"
		b.missed++
	}
	fmt.Printf("  %-56s %10.2f  %s %g  %s\n", label, got, relation, want, verdict)
}
