package object

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

const digestAnnotation = "thole.dev/digest"

// DigestKey gives each field manager its own annotation, so that two can share an object.
func DigestKey(manager string) string {
	if manager == "thole" {
		return digestAnnotation
	}
	return digestAnnotation + "-" + shortHash(manager)
}

// IsDigestKey reports whether the annotation is any field manager's digest.
func IsDigestKey(key string) bool {
	return key == digestAnnotation || strings.HasPrefix(key, digestAnnotation+"-")
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:4])
}

// DigestPrefix ties a digest to one object, so that a copy of the object can be told from the original.
func DigestPrefix(id ID) string {
	return shortHash(id.Group+"/"+id.Kind+"/"+id.Namespace+"/"+id.Name) + "."
}

// Digest identifies a manifest. It is stored on objects and in records, so a change
// to this function would rewrite every object once, and run finished Jobs again.
func Digest(id ID, manifest map[string]any) (string, error) {
	hash := sha256.New()
	w := bufio.NewWriterSize(hash, 512)
	if err := writeCanonical(w, manifest); err != nil {
		return "", err
	}
	if err := w.Flush(); err != nil {
		return "", err
	}
	return DigestPrefix(id) + hex.EncodeToString(hash.Sum(nil)[:16]), nil
}

// writeCanonical is several times faster than encoding to JSON. The writer keeps its own errors.
func writeCanonical(w *bufio.Writer, value any) error {
	sized := func(tag byte, n int) {
		_, _ = w.Write(append(strconv.AppendInt(w.AvailableBuffer(), int64(n), 10), tag))
	}
	switch value := value.(type) {
	case string:
		sized('s', len(value))
		_, _ = w.WriteString(value)
	case []any:
		sized('l', len(value))
		for _, item := range value {
			if err := writeCanonical(w, item); err != nil {
				return err
			}
		}
	case map[string]any:
		sized('m', len(value))
		keys := make([]string, 0, 16)
		for key := range value {
			keys = append(keys, key)
		}
		slices.Sort(keys)
		for _, key := range keys {
			sized('s', len(key))
			_, _ = w.WriteString(key)
			if err := writeCanonical(w, value[key]); err != nil {
				return err
			}
		}
	default:
		text, err := json.Marshal(value)
		if err != nil {
			return err
		}
		sized('j', len(text))
		_, _ = w.Write(text)
	}
	return nil
}
