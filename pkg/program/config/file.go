package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"github.com/ovnlb/ovnlb/pkg/program/yamlerr"
)

const maxFileSize = 1 << 20

func readFile(path string, settings Settings) []error {
	file, err := os.Open(path)
	if err != nil {
		return []error{fmt.Errorf("--config: %w", err)}
	}
	defer file.Close() //nolint:errcheck // It is only read.
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return []error{fmt.Errorf("--config: %w", err)}
	}
	errs := Decode(data, settings)
	for i, err := range errs {
		errs[i] = fmt.Errorf("%s: %w", path, err)
	}
	return errs
}

// Decode reads a configuration file, YAML or JSON, over settings. It returns every mistake.
func Decode(data []byte, settings Settings) []error {
	if len(data) > maxFileSize {
		return []error{errors.New("the file is larger than 1 MiB")}
	}
	fields, err := onlyDocument(data)
	if err != nil {
		return []error{err}
	}
	var errs []error
	for _, want := range [][2]string{{"apiVersion", APIVersion}, {"kind", settings.program().kind}} {
		var got string
		if json.Unmarshal(fields[want[0]], &got) != nil || got != want[1] {
			errs = append(errs, fmt.Errorf("%s must be %s", want[0], want[1]))
		}
		delete(fields, want[0])
	}
	if len(errs) > 0 {
		return errs
	}
	return decodeFields("", fields, reflect.ValueOf(settings).Elem())
}

// onlyDocument refuses a second document, which would otherwise be silently ignored.
func onlyDocument(data []byte) (map[string]json.RawMessage, error) {
	if err := yamlerr.CheckMarks(data); err != nil {
		return nil, err
	}
	var found *yamlv3.Node
	for decoder := yamlv3.NewDecoder(bytes.NewReader(data)); ; {
		var document yamlv3.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, yamlerr.Syntax(err, string(data))
		}
		if err := new(yamlerr.Limits).Check(&document); err != nil {
			return nil, err
		}
		switch {
		case len(document.Content) == 0 || document.Content[0].Tag == "!!null":
		case found != nil:
			return nil, fmt.Errorf("line %d: a second document; the file must hold one", document.Line)
		case document.Content[0].Kind != yamlv3.MappingNode:
			return nil, fmt.Errorf("line %d: expected keys and values", document.Content[0].Line)
		default:
			found = &document
		}
	}
	if found == nil {
		return nil, errors.New("the file is empty")
	}
	var tree map[string]any
	if err := found.Decode(&tree); err != nil { // This finds repeated keys, with their lines.
		return nil, err
	}
	text, err := yamlv3.Marshal(tree)
	if err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	return fields, yaml.Unmarshal(text, &fields)
}

// decodeFields goes key by key, so that one mistake does not hide the next.
func decodeFields(prefix string, fields map[string]json.RawMessage, into reflect.Value) (errs []error) {
	known := map[string]reflect.Value{}
	for _, field := range reflect.VisibleFields(into.Type()) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
			known[key] = into.FieldByIndex(field.Index)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		field, ok := known[key]
		if !ok {
			errs = append(errs, fmt.Errorf("unknown key %q; the keys here are %s", prefix+key, strings.Join(slices.Sorted(maps.Keys(known)), ", ")))
			continue
		}
		if string(fields[key]) == "null" {
			continue
		}
		_, custom := field.Addr().Interface().(json.Unmarshaler)
		var nested map[string]json.RawMessage
		switch section := field.Kind() == reflect.Struct && !custom; {
		case section && json.Unmarshal(fields[key], &nested) == nil:
			errs = append(errs, decodeFields(prefix+key+".", nested, field)...)
		case section:
			errs = append(errs, fmt.Errorf("%s%s: expected keys and values", prefix, key))
		case json.Unmarshal(fields[key], field.Addr().Interface()) != nil:
			errs = append(errs, wrongType(prefix+key, fields[key], field.Type()))
		}
	}
	return errs
}

func wrongType(key string, value json.RawMessage, want reflect.Type) error {
	advice := ""
	if json.Unmarshal(bytes.Trim(value, `"`), reflect.New(want).Interface()) == nil {
		advice = "; write it without quotes"
	}
	return fmt.Errorf("%s: %.64s is not a valid %s%s", key, value, strings.ToLower(want.Name()), advice)
}
