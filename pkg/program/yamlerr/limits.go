package yamlerr

import (
	"bytes"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// The limits of a file. Decoding copies what each alias stands for, and compares every key of a map with every other.
const (
	MaxDepth = 100
	MaxKeys  = 10_000
	// MaxMarks is how many line ends and punctuation marks a text may have, if it is to be parsed at once.
	MaxMarks = 250_000
	// MaxAliased is how many bytes all aliases may stand for, with valueCost more for each value.
	MaxAliased = 4 << 20
	valueCost  = 16
	// maxRepeats is how many repeated keys are left for decoding to report. It makes a message for each pair of them.
	maxRepeats = 100
)

// CheckMarks refuses a text that would cost too much to parse. The parser cannot be stopped halfway, but it
// makes at most two values for each mark, and marks are quick to count.
func CheckMarks(text []byte) *Error {
	marks := 0
	for _, mark := range []byte("\n,:-?[{") {
		marks += bytes.Count(text, []byte{mark})
	}
	if marks <= MaxMarks {
		return nil
	}
	return &Error{1, fmt.Sprintf("an object with more than the limit of %d lines and punctuation marks", MaxMarks)}
}

// Limits finds the documents of one file that would cost too much to decode. The zero value is ready for use.
type Limits struct {
	aliased, repeats int
}

// Check returns the first limit that a parsed document exceeds, or nil.
func (l *Limits) Check(root *yaml.Node) *Error {
	l.repeats = 0
	return l.check(root, nil, 0)
}

// check is given the outermost alias that leads to node, or nil.
func (l *Limits) check(node, alias *yaml.Node, depth int) *Error {
	if alias == nil && node.Alias != nil {
		alias = node
	}
	if alias != nil {
		l.aliased += len(node.Value) + valueCost
	}
	switch {
	case l.aliased > MaxAliased && alias != nil:
		return &Error{alias.Line, fmt.Sprintf("the file's aliases stand for more than the limit of %d MiB; write the values out", MaxAliased>>20)}
	case depth > MaxDepth:
		return &Error{node.Line, fmt.Sprintf("nested deeper than the limit of %d levels", MaxDepth)}
	case node.Alias != nil:
		return l.check(node.Alias, alias, depth+1)
	case node.Kind == yaml.MappingNode:
		if err := l.checkKeys(node); err != nil {
			return err
		}
	}
	for _, child := range node.Content {
		if err := l.check(child, alias, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (l *Limits) checkKeys(node *yaml.Node) *Error {
	if len(node.Content) > 2*MaxKeys {
		return &Error{node.Line, fmt.Sprintf("a map with more than the limit of %d keys", MaxKeys)}
	}
	seen := map[string]bool{}
	for i := 0; i < len(node.Content); i += 2 {
		key := node.Content[i]
		if seen[key.Value] {
			l.repeats++
		}
		if l.repeats > maxRepeats {
			return &Error{key.Line, fmt.Sprintf("mapping key %.64q already defined", key.Value)}
		}
		seen[key.Value] = true
	}
	return nil
}
