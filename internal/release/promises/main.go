// Promises fails if a checkout breaks a program that was written against the last
// release. It compares the Go API, the command's flags, the OpenAPI document and
// the Python client with the files in released. From this folder:
//
//	go run . [-write] CHECKOUT
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
)

// A surface is one thing that programs are written against.
type surface struct {
	file    string
	current []byte
	breaks  func(released, current []byte) ([]string, error)
}

func main() {
	log.SetFlags(0)
	write := flag.Bool("write", false, "record the checkout as the release")
	python := flag.String("python", "python3", "the interpreter that reads the client")
	if flag.Parse(); flag.NArg() != 1 {
		log.Fatal("usage: promises [-write] [-python PATH] CHECKOUT")
	}
	surfaces, err := describe(flag.Arg(0), *python)
	if err == nil && *write {
		err = record("released", surfaces)
	} else if err == nil {
		err = check("released", surfaces)
	}
	if err != nil {
		log.Fatal("promises: ", err)
	}
}

func describe(checkout, python string) ([]surface, error) {
	api, err := exportAPI(checkout)
	if err != nil {
		return nil, err
	}
	command, err := askCommand(checkout)
	if err != nil {
		return nil, err
	}
	client, err := clientFacts(python, filepath.Join(checkout, "clients/python/src/cellar"))
	if err != nil {
		return nil, err
	}
	return []surface{
		{"go.zip", api, apiBreaks},
		{"flags.txt", command.describe(), factBreaks},
		{"http.txt", command.OpenAPI.describe(), factBreaks},
		{"python.txt", client, factBreaks},
	}, nil
}

func record(folder string, surfaces []surface) error {
	for _, s := range surfaces {
		if err := os.WriteFile(filepath.Join(folder, s.file), s.current, 0o666); err != nil {
			return err
		}
	}
	return nil
}

func check(folder string, surfaces []surface) error {
	report := ""
	for _, s := range surfaces {
		released, err := os.ReadFile(filepath.Join(folder, s.file))
		if err != nil {
			return err
		}
		breaks, err := s.breaks(released, s.current)
		if err != nil {
			return fmt.Errorf("%s: %w", s.file, err)
		}
		for _, broken := range breaks {
			report += fmt.Sprintf("\n%s: %s", s.file, broken)
		}
	}
	if report != "" {
		return fmt.Errorf("these changes break programs written against the release; keep the old form beside the new:%s", report)
	}
	return nil
}
