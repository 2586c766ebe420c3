// Package manifest reads Kubernetes manifests in YAML or JSON, and gives the file
// and line of each object and of each mistake.
package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "sigs.k8s.io/json"

	"github.com/ovnlb/ovnlb/pkg/program/yamlerr"
)

// Position is a line of a file.
type Position struct {
	File string
	Line int
}

func (p Position) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// Object is an API object, and where it starts.
type Object struct {
	runtime.Object
	Position
}

// Reader gathers the objects of some kinds from any number of files.
type Reader struct {
	// Scheme has the types of Kinds. Objects of other kinds are only counted.
	Scheme *runtime.Scheme
	Kinds  []schema.GroupVersionKind
	// Strict are the kinds whose Go types have the whole spec, so an unknown field outside the status is an error.
	Strict []string
	// Only holds the one name that is read of some Kinds.
	Only map[string]string
	// Take is given each object. The Reader keeps none.
	Take func(Object)
	// Validate, which may be nil, stands in for the API server. It returns a field's path and what is wrong there.
	Validate func(runtime.Object) (path, problem string)

	// Skipped counts the objects of each other kind.
	Skipped  map[string]int
	Warnings []string
	// Errors name the file and the line. One bad object does not hide the next.
	Errors []error

	// The fields below are about the file that is being read.
	file                string
	limits              yamlerr.Limits
	pastLimit, unparsed bool
}

// stopped reports whether the rest of the file is not worth reading.
func (r *Reader) stopped() bool { return r.pastLimit || len(r.Errors) > 100 }

func (r *Reader) fail(err yamlerr.Error) { r.failf(err.Line, "%s", err.Message) }

func (r *Reader) failf(line int, format string, args ...any) {
	r.Errors = append(r.Errors, fmt.Errorf("%s: %s", Position{r.file, line}, fmt.Sprintf(format, args...)))
}

func (r *Reader) warnf(line int, format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf("%s: %s", Position{r.file, line}, fmt.Sprintf(format, args...)))
}

type typeMeta struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string `yaml:"kind"`
}

// ofItems returns the type that a list gives its items. A plain List gives none.
func (t typeMeta) ofItems() metav1.TypeMeta {
	if t.Kind == "List" {
		return metav1.TypeMeta{}
	}
	return metav1.TypeMeta{APIVersion: t.APIVersion, Kind: strings.TrimSuffix(t.Kind, "List")}
}

const maxListDepth = 4

// visit reads an object or a list. implied is the type that a typed list gives its items.
func (r *Reader) visit(node *yaml.Node, implied metav1.TypeMeta, depth int) {
	if node.Alias != nil {
		node = node.Alias
	}
	switch {
	case node.Tag == "!!null" || node.Kind == 0:
		return
	case depth > 2*maxListDepth:
		r.failf(node.Line, "Lists are nested more than %d deep", maxListDepth)
		return
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			if r.visit(item, implied, depth+1); r.stopped() {
				break
			}
		}
		return
	case node.Kind != yaml.MappingNode:
		r.failf(node.Line, "expected an object with apiVersion and kind, and found %.40q", node.Value)
		return
	}
	var head struct {
		Type  typeMeta  `yaml:",inline"`
		Items yaml.Node `yaml:"items"`
	}
	if err := node.Decode(&head); err != nil {
		r.fail(yamlerr.From(err, node.Line))
		return
	}
	version, kind := cmp.Or(head.Type.APIVersion, implied.APIVersion), cmp.Or(head.Type.Kind, implied.Kind)
	switch {
	case strings.HasSuffix(kind, "List") && head.Items.Kind != 0:
		r.visit(&head.Items, typeMeta{version, kind}.ofItems(), depth+1)
	case version == "" && kind == "":
		r.warnf(node.Line, "skipped, since it has neither apiVersion nor kind")
	case version == "":
		r.failf(node.Line, "apiVersion is missing")
	case kind == "":
		r.failf(node.Line, "kind is missing")
	default:
		r.object(node, schema.FromAPIVersionAndKind(version, kind))
	}
}

func (r *Reader) object(node *yaml.Node, given schema.GroupVersionKind) {
	for _, known := range r.Kinds {
		switch {
		case r.Only[known.Kind] != "" && (known != given || nameOf(node) != r.Only[known.Kind]):
		case known == given:
			r.decode(node, known)
			return
		// Another project's group may have a kind of the same name.
		case strings.EqualFold(known.Kind, strings.TrimSpace(given.Kind)) && (known.Group == given.Group || !strings.Contains(given.Group, ".")):
			r.failf(node.Line, "%q of %q does not exist; write kind: %s and apiVersion: %s", given.Kind, given.GroupVersion(), known.Kind, known.GroupVersion())
			return
		}
	}
	if r.Skipped == nil {
		r.Skipped = map[string]int{}
	}
	r.Skipped[fmt.Sprintf("%.64q", given.Kind)]++
}

func nameOf(node *yaml.Node) string {
	var object struct{ Metadata struct{ Name string } }
	_ = node.Decode(&object) // An object that does not decode has no name.
	return object.Metadata.Name
}

func (r *Reader) decode(node *yaml.Node, kind schema.GroupVersionKind) {
	var tree any
	if err := node.Decode(&tree); err != nil {
		r.fail(yamlerr.From(err, node.Line))
		return
	}
	try := func(tree any) (runtime.Object, []error, error) {
		object, err := r.Scheme.New(kind)
		if err != nil {
			return nil, nil, err
		}
		data, err := json.Marshal(tree)
		if err != nil {
			return nil, nil, err
		}
		unknown, err := kjson.UnmarshalStrict(data, object, kjson.DisallowUnknownFields)
		return object, unknown, err
	}
	object, unknown, err := try(tree)
	if err != nil {
		at, path := locateError(node, func(part any) bool { _, _, err := try(part); return err != nil })
		r.failf(at.Line, "%s: %s: %s", kind.Kind, path, describeMismatch(at, err))
		return
	}
	for _, u := range unknown {
		if field, ok := errors.AsType[kjson.FieldError](u); ok && r.strict(kind.Kind, field.FieldPath()) {
			r.failf(find(node, field.FieldPath()).Line, "%s: unknown field %s", kind.Kind, field.FieldPath())
		}
	}
	if meta, ok := object.(metav1.Object); !ok || meta.GetName() == "" {
		r.failf(node.Line, "%s: metadata.name is missing", kind.Kind)
		return
	}
	if r.Validate != nil {
		if path, problem := r.Validate(object); problem != "" {
			r.failf(find(node, path).Line, "%s: %s: %s", kind.Kind, path, problem)
			return
		}
	}
	r.Take(Object{object, Position{r.file, node.Line}})
}

func (r *Reader) strict(kind, path string) bool {
	return slices.Contains(r.Strict, kind) && !strings.HasPrefix(path, "status.")
}
