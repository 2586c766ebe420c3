package yamlerr_test

import (
	"slices"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/ovnlb/ovnlb/pkg/program/yamlerr"
)

func TestValuesAreCountedForEachDocument(t *testing.T) {
	var limits yamlerr.Limits
	list := &yaml.Node{Kind: yaml.SequenceNode, Content: slices.Repeat([]*yaml.Node{{Kind: yaml.ScalarNode}}, yamlerr.MaxValues-1)}
	for range 2 {
		if err := limits.Check(list); err != nil {
			t.Fatalf("at the limit: %v", err)
		}
	}
	list.Content = append(list.Content, list.Content[0])
	if limits.Check(list) == nil {
		t.Error("a document past the limit was accepted")
	}
}
