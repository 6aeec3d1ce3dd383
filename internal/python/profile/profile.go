// Package profile describes a data file in a sandbox: its rows, its columns,
// and the pandas call that loads it.
package profile

import (
	"path"
	"slices"
	"strings"
)

// Profile is what a data file holds when it is loaded with Code.
type Profile struct {
	Path string `json:"path"`
	// Format is csv, tsv, xlsx, json, jsonl or parquet.
	Format string `json:"format"`
	// Rows is nil if the file was not read as a table. Notes then says why.
	Rows      *int64 `json:"rows"`
	RowsExact bool   `json:"rows_exact"`
	// SampledRows is set when Columns describes only that many of the first rows.
	SampledRows int64    `json:"sampled_rows,omitempty"`
	Columns     []Column `json:"columns"`
	// OmittedColumns counts the columns past the first 1,000.
	OmittedColumns int `json:"omitted_columns,omitempty"`
	// Reader names the pandas function that takes Arguments.
	Reader    string         `json:"reader,omitempty"`
	Arguments map[string]any `json:"arguments,omitzero"`
	// Code is one line of Python that loads the file as df, given pandas as pd.
	Code string `json:"code,omitempty"`
	// Notes says what was left out, and what is ambiguous.
	Notes []string `json:"notes,omitempty"`
}

// Column is one column of a [Profile].
type Column struct {
	Name string `json:"name"`
	// Type is integer, float, boolean, date, datetime, text, other or empty.
	Type  string `json:"type"`
	Nulls int64  `json:"nulls"`
	// Samples holds the first few distinct values, as they are once loaded.
	Samples []any `json:"samples"`
}

var extensions = []string{".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".json", ".jsonl", ".ndjson", ".parquet"}

// Supported reports whether a file's name marks it as data that [Describe] reads.
func Supported(name string) bool {
	return slices.Contains(extensions, strings.ToLower(path.Ext(name)))
}
