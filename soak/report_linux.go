package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"
)

const mib = 1 << 20

// report prints figures beside their bounds, and remembers the broken ones.
type report struct {
	out     io.Writer
	untimed bool
	kept    int
	broken  []string
}

func (r *report) printf(format string, args ...any) { _, _ = fmt.Fprintf(r.out, format, args...) }

func figure(value float64) string {
	return strconv.FormatFloat(math.Round(value*100)/100+0, 'f', -1, 64)
}

// note prints a figure that has no bound.
func (r *report) note(label string, got float64) { r.printf("%-66s %9s\n", label, figure(got)) }

// timeRatio is atMost for a figure that a busy machine can spoil.
func (r *report) timeRatio(label string, got, bound float64) {
	if r.untimed {
		r.note(label, got)
	} else {
		r.atMost(label, got, bound)
	}
}

// none is broken by any fault, and shows the first few.
func (r *report) none(label string, faults []string) {
	r.atMost(label, float64(len(faults)), 0)
	for _, fault := range faults[:min(len(faults), 5)] {
		r.printf("    %.400s\n", fault)
	}
}

func (r *report) atMost(label string, got, bound float64) {
	verdict := "ok"
	if got <= bound {
		r.kept++
	} else {
		verdict = "BROKEN"
		r.broken = append(r.broken, label)
	}
	r.printf("%-66s %9s  ≤ %-4s %s\n", label, figure(got), figure(bound), verdict)
}

// faults gathers what went wrong, from any goroutine.
type faults struct {
	mu   sync.Mutex
	list []string
}

func (f *faults) add(err error) {
	if err != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.list = append(f.list, err.Error())
	}
}

func (f *faults) first() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.list[:min(len(f.list), 1)]
}

// latencies are in milliseconds.
type latencies []float64

func (l *latencies) time(action func() error) error {
	started := time.Now()
	err := action()
	*l = append(*l, time.Since(started).Seconds()*1000)
	return err
}

func (l latencies) median() float64 { return slices.Sorted(slices.Values(l))[len(l)/2] }
