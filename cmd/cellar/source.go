package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
)

// cell is code, with the name that errors give its source.
type cell struct{ name, code string }

const stdinName = "standard input"

// readCell reads a FILE argument, or stdin for "-".
func readCell(ctx context.Context, path string, stdin io.Reader) (cell, error) {
	name := path
	if path == "-" {
		name = stdinName
	} else if info, err := os.Stat(path); err == nil && info.IsDir() {
		return cell{}, fmt.Errorf("cannot run %s: it is a folder; name a Python file", path)
	} else if err != nil && filepath.Ext(path) != ".py" && strings.ContainsAny(path, "(=\n") {
		return cell{}, fmt.Errorf("cannot run %.80s: no such file; if it is code, put -c before it", path)
	} else if err == nil && filepath.Ext(path) == ".ipynb" {
		return cell{}, fmt.Errorf("cannot run %s: it is a notebook; export it as a Python script", path)
	}
	data, err := unlessStopped(ctx, func() ([]byte, error) {
		if path != "-" {
			file, err := os.Open(path)
			if err != nil {
				return nil, err
			}
			defer func() { _ = file.Close() }()
			stdin = file
		}
		return io.ReadAll(io.LimitReader(stdin, int64(cellar.DefaultLimits().Code)+1))
	})
	if err != nil {
		return cell{}, explainFileError("run", name, err)
	}
	code := string(data)
	if err = checkCellSize(code); err == nil {
		code, err = decodeSource(data)
	}
	if err == nil {
		err = checkCellSize(code)
	}
	if err != nil {
		return cell{}, fmt.Errorf("cannot run %s: %w", name, err)
	}
	return cell{name, code}, nil
}

func checkCellSize(code string) error {
	if limit := cellar.DefaultLimits().Code; len(code) > limit {
		return fmt.Errorf("it is over the limit of %s for one cell; split it, or attach its data with --file", bytesize.Format(int64(limit)))
	}
	return nil
}

// codingCookie is PEP 263's declaration, on the first line or after a first line without code.
var codingCookie = regexp.MustCompile(`^(?:[ \t\f]*(?:#.*)?\r?\n)??[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)`)

// decodeSource reads a file by its byte-order mark, else its coding cookie, else as UTF-8.
func decodeSource(data []byte) (string, error) {
	declared, name := encoding.Nop, "UTF-8"
	if cookie := codingCookie.FindSubmatch(data); cookie != nil {
		name = string(cookie[1])
		if declared = lookUpEncoding(name); declared == nil {
			return "", fmt.Errorf("its encoding, %.40s, is unknown; save it as UTF-8", name)
		}
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(declared.NewDecoder()), data)
	// Decoders put U+FFFD for what they cannot read. The file may hold some of its own.
	replacement := []byte("\ufffd")
	replaced := bytes.Contains(decoded, replacement) && !utf8.Valid(data)
	switch {
	case bytes.ContainsRune(decoded, 0):
		return "", errors.New("it holds NUL bytes, so it is not text, or is UTF-16 without a byte-order mark; save it as UTF-8")
	case err != nil, replaced, !utf8.Valid(decoded):
		before, _, _ := bytes.Cut(bytes.ToValidUTF8(decoded, replacement), replacement)
		return "", fmt.Errorf("line %d is not valid %s; save it as UTF-8, or name its encoding in a first line such as `# coding: cp1252`",
			bytes.Count(before, []byte("\n"))+1, name)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(decoded)), nil
}

// lookUpEncoding takes Python's spellings, such as latin-1 and euc_jp. It returns nil for an unknown one.
func lookUpEncoding(name string) encoding.Encoding {
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	if strings.HasPrefix(name, "utf-8") || name == "utf8" || name == "ascii" { // the web reads "ascii" as cp1252
		return encoding.Nop
	}
	for _, spelling := range []string{name, strings.ReplaceAll(name, "-", ""), strings.Replace(name, "cp", "windows-", 1), strings.Replace(name, "cp", "ms", 1)} {
		if found, _ := ianaindex.IANA.Encoding(spelling); found != nil {
			return found
		}
		if found, _ := htmlindex.Get(spelling); found != nil {
			return found
		}
	}
	return nil
}
