// Package confirm asks before something is removed.
package confirm

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
)

// ErrDeclined means that the answer was not yes.
var ErrDeclined = errors.New("not confirmed, so nothing was removed; --yes skips the question")

// Ask returns nil if the next line of in is y or yes. The end of the input is a no.
func Ask(in io.Reader, out io.Writer, question string) error {
	if _, err := fmt.Fprintf(out, "%s [y/N] ", question); err != nil {
		return err
	}
	answer, err := bufio.NewReader(io.LimitReader(in, 256)).ReadString('\n')
	if err != nil {
		_, _ = fmt.Fprintln(out) // The input had no newline to end the prompt's line.
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return ErrDeclined
	}
	return nil
}
