package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// locateError finds the deepest part of an object that fails to decode on its own.
// The decoder's error would not do: it has no line, and no index in a list.
func locateError(node *yaml.Node, fails func(tree any) bool) (at *yaml.Node, path string) {
	wrap := func(value any) any { return value }
	for descended := true; descended; {
		descended = false
		for i, child := range node.Content {
			outer, step := wrap, "["+strconv.Itoa(i)+"]"
			inner := func(value any) any { return outer([]any{value}) }
			if node.Kind == yaml.MappingNode {
				if i%2 == 0 {
					continue
				}
				key := node.Content[i-1].Value
				inner, step = func(value any) any { return outer(map[string]any{key: value}) }, "."+key
			}
			var value any
			if child.Decode(&value) != nil || !fails(inner(value)) {
				continue
			}
			node, wrap, path = child, inner, path+step
			// A list or a map that is wrong even when empty is wrong as a whole.
			descended = node.Kind == yaml.MappingNode && !fails(wrap(map[string]any{})) || node.Kind == yaml.SequenceNode && !fails(wrap([]any{}))
			break
		}
	}
	return node, strings.TrimPrefix(path, ".")
}

// describeMismatch says what is wrong with a value without naming Go's types.
func describeMismatch(at *yaml.Node, err error) string {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err.Error()
	}
	found := map[yaml.Kind]string{yaml.MappingNode: "a map", yaml.SequenceNode: "a list"}[at.Kind]
	if found == "" {
		found = fmt.Sprintf("%.40s", at.Value)
		if at.Tag == "!!str" {
			found = strconv.Quote(found)
		}
	}
	want := "a map"
	switch kind := mismatch.Type.Kind(); {
	case kind == reflect.String:
		want = "a string; put it in quotes"
	case kind == reflect.Bool:
		want = "true or false"
	case kind == reflect.Slice:
		want = "a list"
	case kind >= reflect.Int && kind <= reflect.Uint64:
		want = "a whole number in range, without quotes"
	}
	return fmt.Sprintf("found %s, and expected %s", found, want)
}

// find returns the key or item at a path such as spec.ports[0].name, or the nearest above it.
func find(node *yaml.Node, path string) *yaml.Node {
	nearest := node
	for _, step := range strings.FieldsFunc(path, func(r rune) bool { return r == '.' || r == '[' || r == ']' }) {
		parent := node
		for i, child := range parent.Content {
			if parent.Kind == yaml.SequenceNode && strconv.Itoa(i) == step {
				node, nearest = child, child
			} else if parent.Kind == yaml.MappingNode && i%2 == 0 && child.Value == step {
				node, nearest = parent.Content[i+1], child
			}
		}
		if node == parent {
			break
		}
	}
	return nearest
}
