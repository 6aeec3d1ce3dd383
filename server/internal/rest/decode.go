package rest

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

// decode reads the body as JSON. An empty one leaves value as it is.
func (x *exchange) decode(value any, limit int64) error {
	body, err := x.ReadAll(limit)
	if err != nil {
		return err
	}
	levels := web.AllLevels
	if _, isAnswer := value.(*api.Answer); isAnswer { // whose result is passed on as it is
		levels = 1
	}
	if err := x.AdmitJSON(body, levels); err != nil {
		return err
	}
	if !utf8.Valid(body) {
		return api.Invalid.Errorf("the body is not valid UTF-8: send JSON in that encoding")
	}
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if len(body) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(value); err != nil {
		return explainJSON(err)
	}
	if decoder.InputOffset() < int64(len(body)) {
		return api.Invalid.Errorf("the body goes on after its JSON: send one object")
	}
	return nil
}

func explainJSON(err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return api.Invalid.Errorf("the body is a JSON %s: send an object", mismatch.Value)
		}
		field := mismatch.Field[strings.LastIndexByte(mismatch.Field, '.')+1:]
		return api.Invalid.Errorf("the field %q cannot take a JSON %.40s: give %s", field, mismatch.Value, jsonType(mismatch.Type))
	}
	if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
		return api.Invalid.Errorf(`a file's "content" is not base64: encode it, with padding`)
	}
	if field, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return api.Invalid.Errorf("this route has no field %.80s: /openapi.json lists those it has", field)
	}
	return api.Invalid.Errorf("the body cannot be read as JSON: %.200v", err)
}

func jsonType(goType reflect.Type) string {
	switch zero := reflect.Zero(goType); {
	case zero.CanInt(), zero.CanUint():
		return "a whole number, in digits"
	case zero.CanFloat():
		return "a number"
	case goType.Kind() == reflect.Bool:
		return "true or false"
	case goType.Kind() == reflect.String:
		return "a string"
	case goType == reflect.TypeFor[[]byte]():
		return "a string of base64"
	case goType.Kind() == reflect.Slice:
		return "a list"
	}
	return "an object"
}
