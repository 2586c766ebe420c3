package kube

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// decodePage reads a page of a list one object at a time. client-go would hold
// all of it twice over, and a namespace's user can make a page weigh hundreds of megabytes.
func decodePage(body io.Reader, empty runtime.Object, add func(runtime.Object)) (metav1.ListMeta, error) {
	in := bufio.NewReaderSize(body, 32<<10)
	// A body that is too short for this fails as JSON.
	start, _ := in.Peek(len(protoMagic))
	if string(start) == protoMagic {
		return decodeProtoPage(in, empty, add)
	}
	return decodeJSONPage(in, empty, add)
}

// skipManagedFields avoids decoding managedFields, which are more than half of most custom resources.
var skipManagedFields = json.WithUnmarshalers(json.UnmarshalFromFunc(func(d *jsontext.Decoder, _ *[]metav1.ManagedFieldsEntry) error {
	return d.SkipValue()
}))

func decodeJSONPage(in io.Reader, empty runtime.Object, add func(runtime.Object)) (metav1.ListMeta, error) {
	page := struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    jsonItems       `json:"items"`
	}{Items: jsonItems{empty, add}}
	err := json.UnmarshalRead(in, &page, skipManagedFields, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	return page.Metadata, err
}

// jsonItems passes each element of an array to add, and keeps none.
type jsonItems struct {
	empty runtime.Object
	add   func(runtime.Object)
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (items *jsonItems) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	opening, err := d.ReadToken()
	if err != nil || opening.Kind() == 'n' {
		return err
	}
	if opening.Kind() != '[' {
		return errors.New("the items are not an array")
	}
	for d.PeekKind() != ']' {
		item := items.empty.DeepCopyObject()
		if err := json.UnmarshalDecode(d, item); err != nil {
			return err
		}
		items.add(item)
	}
	_, err = d.ReadToken()
	return err
}

// In protocol buffers, a page is protoMagic and a runtime.Unknown, one of whose fields is the list.
const (
	protoMagic = "k8s\x00"

	fieldList     = 2
	fieldMetadata = 1
	fieldItem     = 2

	// lengthDelimited is the wire type of every field of those two messages.
	lengthDelimited = 2
	// maxObjectBytes is far more than etcd stores.
	maxObjectBytes = 64 << 20
)

type protoMessage interface{ Unmarshal([]byte) error }

func decodeProtoPage(in *bufio.Reader, empty runtime.Object, add func(runtime.Object)) (metav1.ListMeta, error) {
	if _, err := in.Discard(len(protoMagic)); err != nil {
		return metav1.ListMeta{}, err
	}
	var page metav1.ListMeta
	var buffer []byte
	unmarshal := func(value *io.LimitedReader, into any) error {
		message, ok := into.(protoMessage)
		if !ok || value.N > maxObjectBytes {
			return fmt.Errorf("cannot read %d bytes of protocol buffers as a %T", value.N, into)
		}
		buffer = slices.Grow(buffer[:0], int(value.N))[:value.N]
		if _, err := io.ReadFull(value, buffer); err != nil {
			return err
		}
		return message.Unmarshal(buffer)
	}
	readListField := func(number uint64, value *io.LimitedReader) error {
		switch number {
		case fieldMetadata:
			return unmarshal(value, &page)
		case fieldItem:
			item := empty.DeepCopyObject()
			if err := unmarshal(value, item); err != nil {
				return err
			}
			add(item)
		}
		return nil
	}
	hasList := false
	err := eachField(in, func(number uint64, value *io.LimitedReader) error {
		if number != fieldList {
			return nil
		}
		hasList = true
		return eachField(bufio.NewReader(value), readListField)
	})
	if err == nil && !hasList {
		err = io.ErrUnexpectedEOF
	}
	return page, err
}

// eachField visits the fields of a message, and skips what visit leaves of each. It fails if the last is cut short.
func eachField(in *bufio.Reader, visit func(number uint64, value *io.LimitedReader) error) error {
	for {
		tag, err := binary.ReadUvarint(in)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		number, wireType := tag>>3, tag&7
		length, err := binary.ReadUvarint(in)
		if err != nil {
			return fmt.Errorf("read the length of field %d: %w", number, err)
		}
		value := &io.LimitedReader{R: in, N: int64(length)}
		if wireType != lengthDelimited || value.N < 0 {
			return fmt.Errorf("field %d has the wire type %d and the length %d", number, wireType, length)
		}
		if err := visit(number, value); err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, value, value.N); err != nil {
			return fmt.Errorf("read field %d: %w", number, err)
		}
	}
}
