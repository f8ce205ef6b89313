package document

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

var decimal = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)

// resolve gives an unquoted scalar the meaning that it has in kubectl's dialect
// of YAML 1.1. Dates and sexagesimal numbers stay text.
func resolve(text string) any {
	switch text {
	case "", "~", "null", "Null", "NULL":
		return nil
	case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE":
		return true
	case "n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE":
		return false
	case ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF", "-.inf", "-.Inf", "-.INF", ".nan", ".NaN", ".NAN":
		return math.NaN()
	}
	switch first := text[0]; {
	case first == '.':
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return throughJSON(f)
		}
	case first == '-' || first == '+' || '0' <= first && first <= '9':
		if number, ok := parseNumber(strings.ReplaceAll(text, "_", "")); ok {
			return number
		}
	}
	return text
}

func parseNumber(text string) (any, bool) {
	if i, err := strconv.ParseInt(text, 0, 64); err == nil {
		return i, true
	}
	if u, err := strconv.ParseUint(text, 0, 64); err == nil {
		return float64(u), true
	}
	if signed, ok := strings.CutPrefix(text, "0b"); ok {
		i, err := strconv.ParseInt(signed, 2, 64)
		return i, err == nil
	}
	if decimal.MatchString(text) {
		f, err := strconv.ParseFloat(text, 64)
		return throughJSON(f), err == nil
	}
	return nil, false
}

// throughJSON returns what f is after being written as JSON and read again: 2.0 is 2.
func throughJSON(f float64) any {
	if f == math.Trunc(f) && math.Abs(f) < 1e19 {
		if i, err := strconv.ParseInt(strconv.FormatFloat(f, 'f', -1, 64), 10, 64); err == nil {
			return i
		}
	}
	return f
}

func finite(value any) bool {
	f, ok := value.(float64)
	return !ok || !math.IsNaN(f)
}

// errUnknownTag does not name the tag, which may be a password that starts with "!".
var errUnknownTag = errors.New("a YAML tag (!) that Kubernetes does not know; quote text that starts with ! to keep it")

func resolveTagged(tag, text string) (any, error) {
	value := resolve(text)
	fits := false
	switch tag {
	case "!!str", "!!timestamp", "!!value":
		return text, nil
	case "!!binary":
		data, err := base64.StdEncoding.DecodeString(text)
		if err != nil || !utf8.Valid(data) {
			return nil, errors.New("a !!binary value must be UTF-8 text in base64; without the tag it is sent as it stands")
		}
		return string(data), nil
	case "!!null":
		fits = value == nil
	case "!!bool":
		_, fits = value.(bool)
	case "!!int", "!!float":
		switch value.(type) {
		case int64, float64:
			fits = true
		}
	default:
		return nil, errUnknownTag
	}
	if !fits {
		return nil, fmt.Errorf("the value cannot be read as %s", strings.TrimPrefix(tag, "!!"))
	}
	return value, nil
}

// checkPlainKey refuses an unquoted key that kubectl would respell, as it does "on" to "true".
func checkPlainKey(key string) error {
	var meant string
	switch value := resolve(key).(type) {
	case string:
		if strings.HasPrefix(key, "\u00a0") || strings.HasPrefix(key, byteOrderMark) {
			return fmt.Errorf("a key starts with the invisible character %U; indent with plain spaces", []rune(key)[0])
		}
		return nil
	case nil:
		meant = "null"
	case float64:
		meant = strconv.FormatFloat(value, 'g', -1, 32)
	default:
		meant = fmt.Sprint(value)
	}
	if meant != key || key == "null" {
		return fmt.Errorf("the unquoted key %s means %s in YAML; write %q", key, meant, key)
	}
	return nil
}
