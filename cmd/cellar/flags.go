package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// completeFlags reads the variables, and checks the command line against the back end. A variable may be meant for another.
func completeFlags(cmd *cobra.Command, shared *sharedFlags) error {
	var given []string
	cmd.Flags().Visit(func(flag *pflag.Flag) { given = append(given, flag.Name) })
	if err := readEnvironment(cmd.Flags()); err != nil {
		return err
	}
	return checkBackendFlags(cmd, given, shared.backend)
}

// readEnvironment sets each flag that the command line left out from its CELLAR_NAME.
func readEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "CELLAR_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		text := os.Getenv(variable)
		given := flag.Changed || flag.Name == "code" && flags.NArg() > 0 // a file is a cell too
		if err != nil || text == "" || given || flag.Name == "help" || flag.Name == "version" {
			return
		}
		values := []string{text}
		if strings.HasSuffix(flag.Value.Type(), "Array") {
			values = splitList(flag.Name, text)
		}
		for _, value := range values {
			if invalid, ok := errors.AsType[*pflag.InvalidValueError](flags.Set(flag.Name, value)); ok {
				err = explainValue(variable, invalid)
				return
			}
		}
	})
	return err
}

// splitList splits a list flag's variable at newlines or, if it has none, at
// the commas that are not part of an item.
func splitList(flag, text string) []string {
	var items []string
	if strings.Contains(text, "\n") {
		items = strings.Split(text, "\n")
	} else {
		for piece := range strings.SplitSeq(text, ",") {
			if last := len(items) - 1; last >= 0 && continuesItem(flag, items[last], strings.TrimSpace(piece)) {
				items[last] += "," + piece
			} else {
				items = append(items, piece)
			}
		}
	}
	var kept []string
	for _, item := range items {
		if item = strings.TrimSpace(item); item != "" {
			kept = append(kept, item)
		}
	}
	return kept
}

func continuesItem(flag, item, piece string) bool {
	switch flag {
	case "with": // pandas[excel,plot]>=2,<4
		return strings.Count(item, "[") > strings.Count(item, "]") || strings.IndexAny(piece, "<>=!~") == 0
	case "env": // COLOURS=red,green
		return strings.Contains(item, "=") && !strings.Contains(piece, "=")
	}
	return false
}

func explainFlagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return explainValue("--"+invalid.GetFlag().Name, invalid)
	}
	return fmt.Errorf("%w; see `%s --help`%s", err, cmd.CommandPath(), unknownFlagNote)
}

func explainValue(source string, invalid *pflag.InvalidValueError) error {
	fix := invalid.Unwrap()
	if invalid.GetFlag().Value.Type() == "bool" {
		fix = errors.New("give true or false")
	}
	if name, _, _ := strings.Cut(invalid.GetValue(), "@"); invalid.GetFlag().Name == "secret" && (name != strings.ToUpper(name) || strings.Contains(name, "=")) {
		return fmt.Errorf("%s is malformed: %w", source, fix) // it may be the value itself
	}
	return fmt.Errorf("%s cannot be %.80q: %w", source, invalid.GetValue(), fix)
}
