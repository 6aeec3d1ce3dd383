package profile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	maxColumns    = 1000
	maxSamples    = 3
	maxSampleSize = 60 // characters, as are the next two
	maxNameSize   = 80
	maxNoteSize   = 400
	maxNotes      = 20
)

var (
	formats = []string{"csv", "tsv", "xlsx", "json", "jsonl", "parquet"}
	readers = []string{"read_csv", "read_excel", "read_json", "json_normalize", "read_parquet"}
	types   = []string{"integer", "float", "boolean", "date", "datetime", "text", "other", "empty"}
)

// parseReply makes a profile of what the profiler printed, which code in the sandbox can forge.
func parseReply(path string, data []byte) (*Profile, error) {
	if len(data) > maxReply {
		return nil, unreadable(path, "its profile is over 4 MiB: describe a file with fewer columns")
	}
	var reply struct {
		Profile
		Error string `json:"error"`
	}
	// Start-up hooks and libraries may print before the reply, which is the last line.
	data = bytes.TrimSpace(data)
	decoder := json.NewDecoder(bytes.NewReader(data[bytes.LastIndexByte(data, '\n')+1:]))
	decoder.UseNumber()
	err := decoder.Decode(&reply)
	if err == nil && reply.Error != "" {
		return nil, unreadable(path, reply.Error)
	}
	profile := &reply.Profile
	profile.Path = path
	if err == nil {
		err = profile.vet()
	}
	if err != nil {
		return nil, fmt.Errorf("the profiler's reply for %q is malformed: %s", path, line(err.Error()))
	}
	return profile, nil
}

// vet checks and bounds every field, and writes Code.
func (p *Profile) vet() error {
	switch {
	case !slices.Contains(formats, p.Format):
		return errors.New("unknown format")
	case p.Rows != nil && *p.Rows < 0, p.SampledRows < 0, p.OmittedColumns < 0, len(p.Columns) > maxColumns:
		return errors.New("a count is out of range")
	case p.Reader != "" && !slices.Contains(readers, p.Reader):
		return errors.New("unknown reader")
	}
	p.Columns = append([]Column{}, p.Columns...)
	for i := range p.Columns {
		if err := p.Columns[i].vet(); err != nil {
			return err
		}
	}
	if extra := len(p.Notes) - maxNotes; extra > 0 {
		p.Notes = append(p.Notes[:maxNotes], fmt.Sprintf("%d more notes are left out.", extra))
	}
	for i, note := range p.Notes {
		p.Notes[i] = line(note)
	}
	for name := range p.Arguments {
		if !slices.Contains(fileArguments, name) && !slices.Contains(columnArguments, name) {
			return errors.New("unknown argument")
		}
	}
	p.Code = p.code(fileArguments, columnArguments)
	return nil
}

func (c *Column) vet() error {
	if !slices.Contains(types, c.Type) || c.Nulls < 0 {
		return errors.New("a column has an unknown type or count")
	}
	c.Samples = append([]any{}, c.Samples[:min(len(c.Samples), maxSamples)]...)
	for i, sample := range c.Samples {
		switch sample := sample.(type) {
		case string:
			c.Samples[i] = shorten(sample, maxSampleSize)
		case json.Number:
			if len(sample) > maxSampleSize {
				c.Samples[i] = shorten(sample.String(), maxSampleSize)
			}
		case bool:
		default:
			return errors.New("a sample is not a plain value")
		}
	}
	return nil
}

// line bounds a message from the sandbox, keeps it on one line, and shows what would be invisible.
func line(text string) string {
	var out strings.Builder
	for _, r := range shorten(text, maxNoteSize) {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

func shorten(text string, characters int) string {
	for i := range text {
		if characters--; characters < 0 {
			return text[:i] + "…"
		}
	}
	return text
}
