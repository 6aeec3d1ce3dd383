package api

import "github.com/cellar/cellar"

// Program is the JSON form of a [cellar.Submission], without its sandbox.
type Program struct {
	Language       string        `json:"language,omitempty" jsonschema:"python, which is the default, cpp, go, java, javascript or bash."`
	Code           string        `json:"code"`
	Cases          []cellar.Case `json:"cases,omitempty" jsonschema:"Up to 10,000. With none, the program runs once and must only end well."`
	Files          []Upload      `json:"files,omitempty" jsonschema:"In the workspace of every case."`
	Collect        []string      `json:"collect,omitempty" jsonschema:"Files to bring back after each case."`
	CPUSeconds     float64       `json:"cpu_seconds,omitempty" jsonschema:"For each case: 10 by default."`
	WallSeconds    float64       `json:"wall_seconds,omitempty" jsonschema:"The backstop for one that sleeps: twice cpu_seconds, and 1."`
	CompileSeconds float64       `json:"compile_seconds,omitempty"`
	MemoryBytes    int64         `json:"memory_bytes,omitempty" jsonschema:"For each case: the sandbox's limit by default."`
	Exact          bool          `json:"exact,omitempty" jsonschema:"Let space at the end of a line or of the output count."`
}

// Library returns the library's form of p.
func (p *Program) Library() cellar.Submission {
	submission := cellar.Submission{
		Language: p.Language, Code: p.Code, Cases: p.Cases, Collect: p.Collect, Memory: p.MemoryBytes, Exact: p.Exact,
		CPUTime: Duration(p.CPUSeconds), WallTime: Duration(p.WallSeconds), CompileTime: Duration(p.CompileSeconds),
	}
	if p.Cases == nil {
		submission.Cases = []cellar.Case{{}}
	}
	for _, file := range p.Files {
		submission.Files = append(submission.Files, cellar.File{Path: file.Path, Content: file.Content})
	}
	return submission
}

// JudgeRequest asks for a program to be graded.
type JudgeRequest struct {
	Program
	Sandbox SandboxOptions `json:"sandbox,omitzero"`
}
