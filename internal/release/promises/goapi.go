package main

import (
	"archive/zip"
	"bytes"
	"errors"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

// exportAPI returns an archive of export data, with an entry for each package that others can import.
func exportAPI(checkout string) ([]byte, error) {
	config := &packages.Config{Dir: checkout, Mode: packages.NeedName}
	listed, err := packages.Load(config, "./...")
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, p := range listed {
		if p.Name != "main" && !slices.Contains(strings.Split(p.PkgPath, "/"), "internal") {
			paths = append(paths, p.PkgPath)
		}
	}
	config.Mode |= packages.NeedTypes
	loaded, err := packages.Load(config, paths...)
	if err != nil {
		return nil, err
	} else if packages.PrintErrors(loaded) > 0 {
		return nil, errors.New("the checkout does not compile")
	}
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for _, p := range loaded {
		entry, err := archive.Create(p.PkgPath + ".export")
		if err == nil {
			err = gcexportdata.Write(entry, token.NewFileSet(), p.Types) // an empty set leaves out this machine's paths
		}
		if err != nil {
			return nil, err
		}
	}
	err = archive.Close()
	return data.Bytes(), err
}

func importAPI(data []byte) (*apidiff.Module, error) {
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	module, imported, positions := &apidiff.Module{}, map[string]*types.Package{}, token.NewFileSet()
	for _, file := range archive.File {
		entry, err := file.Open()
		if err != nil {
			return nil, err
		}
		p, err := gcexportdata.Read(entry, positions, imported, strings.TrimSuffix(file.Name, ".export"))
		if err != nil {
			return nil, err
		}
		module.Packages = append(module.Packages, p)
	}
	return module, nil
}

func apiBreaks(released, current []byte) (breaks []string, _ error) {
	before, err := importAPI(released)
	if err != nil {
		return nil, err
	}
	now, err := importAPI(current)
	if err != nil {
		return nil, err
	}
	for _, change := range apidiff.ModuleChanges(before, now).Changes {
		if !change.Compatible {
			breaks = append(breaks, change.Message)
		}
	}
	slices.Sort(breaks)
	return breaks, nil
}
