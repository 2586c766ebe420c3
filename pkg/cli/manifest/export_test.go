package manifest

import "bytes"

// Read stands for ReadPath, with a file that is in memory.
func (r *Reader) Read(file string, data []byte) {
	if err := r.readAll(file, bytes.NewReader(data), int64(len(data))); err != nil {
		r.Errors = append(r.Errors, err)
	}
}
