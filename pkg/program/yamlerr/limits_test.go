package yamlerr_test

import (
	"bytes"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/program/yamlerr"
)

func TestMarksAreCountedUpToTheLimit(t *testing.T) {
	text := bytes.Repeat([]byte("- a\n"), yamlerr.MaxMarks/2)
	if err := yamlerr.CheckMarks(text); err != nil {
		t.Fatalf("at the limit: %v", err)
	}
	if yamlerr.CheckMarks(append(text, '-')) == nil {
		t.Error("a text past the limit was accepted")
	}
}
