package rest

import (
	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/jsonstream"
)

// resultJSON is a result's JSON, with the parts that can be large set apart so that they are not copied.
func resultJSON(result api.Result) jsonstream.Object {
	large := map[string]any{}
	if len(result.Displays) > 0 {
		displays := make([]any, len(result.Displays))
		for i, display := range result.Displays {
			displays[i] = display
		}
		large["displays"] = displays
	}
	if len(result.Files) > 0 {
		files := make([]any, len(result.Files))
		for i, file := range result.Files {
			files[i] = fileJSON(file)
		}
		large["files"] = files
	}
	result.Displays, result.Files = nil, nil
	return jsonstream.Object{Small: &result, Large: large}
}

func fileJSON(file cellar.File) any {
	content := file.Content
	if content == nil {
		return file
	}
	file.Content = nil
	return jsonstream.Object{Small: file, Large: map[string]any{"content": content}}
}

// outputJSON is the JSON of an [api.Output].
func outputJSON(output cellar.Output) any {
	if len(output.Display) == 0 {
		return api.Output{Text: output.Text}
	}
	small := api.Output{DisplayID: output.DisplayID, Update: output.Update}
	return jsonstream.Object{Small: small, Large: map[string]any{"display": output.Display}}
}
