package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
)

// flagValue is a flag that parses its own text. A kind that ends in "Array" is a list.
type flagValue struct {
	kind string
	set  func(string) error
}

func (v flagValue) Type() string          { return v.kind }
func (v flagValue) Set(text string) error { return v.set(text) }
func (flagValue) String() string          { return "" }

// positiveValue refuses zero, which the library would take for the default.
func positiveValue[T ~int | ~int64 | ~float64](target *T, kind, fix string, parse func(string) (T, error)) flagValue {
	return flagValue{kind, func(text string) error {
		value, err := parse(text)
		if err != nil || value <= 0 || math.IsNaN(float64(value)) {
			return errors.New(fix)
		}
		*target = value
		return nil
	}}
}

func durationValue(target *time.Duration) flagValue {
	return positiveValue(target, "DURATION", "give a time above zero, such as 90s or 5m", func(text string) (time.Duration, error) {
		if _, err := strconv.ParseFloat(text, 64); err == nil {
			text += "s"
		} else if days, ok := strings.CutSuffix(text, "d"); ok {
			hours, err := time.ParseDuration(days + "h")
			return min(hours, math.MaxInt64/24) * 24, err
		}
		return time.ParseDuration(text)
	})
}

func sizeValue(target *int64) flagValue {
	return positiveValue(target, "SIZE", "give a size above zero, such as 512MiB or 2GiB", bytesize.Parse)
}

func countValue(target *int) flagValue {
	return positiveValue(target, "N", "give a whole number above zero", strconv.Atoi)
}

func cpusValue(target *float64) flagValue {
	return positiveValue(target, "N", "give a number above zero, such as 0.5 or 2", func(text string) (float64, error) {
		return strconv.ParseFloat(text, 64)
	})
}

func envValue(env map[string]string) flagValue {
	return flagValue{"envArray", func(text string) error {
		name, value, given := strings.Cut(text, "=")
		if name == "" {
			return errors.New("write it as NAME=VALUE")
		}
		if !given {
			if value, given = os.LookupEnv(name); !given {
				return fmt.Errorf("it is not set here, so write it as %s=VALUE", name)
			}
		}
		env[name] = value
		return nil
	}}
}

func mountValue(mounts *[]cellar.Mount) flagValue {
	return flagValue{"mountArray", func(text string) error {
		paths, readOnly := strings.CutSuffix(text, ":ro")
		if !readOnly {
			paths = strings.TrimSuffix(paths, ":rw")
		}
		// The host's path may have colons of its own, as in C:\data.
		colon := strings.LastIndexByte(paths, ':')
		if colon <= 0 || !strings.HasPrefix(paths[colon+1:], "/") {
			return errors.New("write it as HOST:GUEST or HOST:GUEST:ro with an absolute GUEST, such as ./data:/data:ro")
		}
		*mounts = append(*mounts, cellar.Mount{Host: paths[:colon], Guest: paths[colon+1:], ReadOnly: readOnly})
		return nil
	}}
}

// secretValue gives a name that is repeated each of its hosts.
func secretValue(secrets *[]cellar.Secret) flagValue {
	return flagValue{"secretArray", func(text string) error {
		name, host, _ := strings.Cut(text, "@")
		value := strings.TrimSpace(os.Getenv(name))
		if host == "" || strings.Contains(name, "=") {
			return errors.New("write it like API_KEY@api.example.com, with the value in that variable")
		} else if value == "" {
			return errors.New("that variable is not set: export it")
		}
		if at := slices.IndexFunc(*secrets, func(secret cellar.Secret) bool { return secret.Name == name }); at >= 0 {
			(*secrets)[at].Hosts = append((*secrets)[at].Hosts, host)
		} else {
			*secrets = append(*secrets, cellar.Secret{Name: name, Value: value, Hosts: []string{host}})
		}
		return nil
	}}
}
