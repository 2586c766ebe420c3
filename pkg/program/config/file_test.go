package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/program/config"
)

func TestAFilePastALimitIsRefusedBeforeItIsDecoded(t *testing.T) {
	for text, want := range map[string]string{
		"a: &a " + strings.Repeat("x", 500_000) + "\nb: [" + strings.Repeat("*a, ", 5000) + "]": "line 2: the file's aliases stand for more than the limit of 4 MiB",
		"a: " + strings.Repeat("[", 200) + strings.Repeat("]", 200):                             "line 1: nested deeper than the limit of 100 levels",
		"a: {" + strings.Repeat("a,", 400_000) + "}":                                            "line 1: an object with more than the limit of 250000 lines and punctuation marks",
		strings.Repeat("a: 1\n", 10_001):                                                        "line 1: a map with more than the limit of 10000 keys",
	} {
		errs := config.Decode([]byte(text), config.DefaultController(func(string) string { return "" }))
		if got := fmt.Sprint(errs); !strings.Contains(got, want) {
			t.Errorf("got %.200s, want %s", got, want)
		}
	}
}
