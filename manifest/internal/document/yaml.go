package document

import (
	"errors"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var errTemplate = errors.New("unrendered template ({{ … }}): render it first, or quote the text if the braces are meant")

func parseYAML(text string) ([]*yaml.Node, *Error) {
	masked, err := Mask(text)
	if err != nil {
		return nil, &Error{Line: 1, Err: err}
	}
	roots, err := decodeYAML(masked)
	if err != nil {
		return nil, explain(masked, err)
	}
	if masked != text {
		unmaskTrees(roots)
	}
	return roots, nil
}

// decodeYAML reads to the end, so that nothing after the first document goes unseen.
func decodeYAML(text string) ([]*yaml.Node, error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	var roots []*yaml.Node
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, doc.Content...)
	}
}

var (
	parserMessage = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)
	templateStart = regexp.MustCompile(`^\s*(?:- +)*(?:[^\s#'"]+: +)?[^\s#'"]*\{\{`)
	templateLine  = regexp.MustCompile(`^\s*\{\{.*\}\}\s*$`)
)

// explain turns the parser's error into one with the right line and, where it can, the likely cause.
func explain(text string, err error) *Error {
	reported, problem := 1, err.Error()
	if match := parserMessage.FindStringSubmatch(problem); match != nil {
		problem = match[2]
		if n, err := strconv.Atoi(match[1]); err == nil {
			reported = n
		}
	}
	if strings.HasPrefix(problem, "exceeded max depth") {
		return tooDeep(reported)
	}
	lines := strings.SplitAfter(strings.TrimSuffix(text, "\n"), "\n")
	number := faultyLine(text, lines, reported, err)
	line := lines[number-1]
	indentation := line[:len(line)-len(strings.TrimLeft(line, " -\t\u00a0"))]
	switch {
	case templateStart.MatchString(line):
		return &Error{Line: number, Err: errTemplate}
	case number > 1 && templateLine.MatchString(lines[number-2]):
		return &Error{Line: number - 1, Err: errTemplate}
	case strings.HasPrefix(text, "```"):
		number, problem = 1, "a Markdown fence (```) around the text"
	case strings.HasPrefix(line, "```"):
		problem = "a Markdown fence (```) around the text"
	case strings.HasPrefix(text, "//"), strings.HasPrefix(text, "/*"):
		return &Error{Line: 1, Err: errJSONComment}
	case strings.Contains(indentation, "\t"):
		problem = "a tab in the indentation, where only spaces are allowed"
	case strings.Contains(indentation, "\u00a0"), strings.Contains(line, ":\u00a0"):
		problem = "a no-break space (U+00A0) where a space belongs"
	case number > 1 && strings.Contains(lines[number-2], ":\u00a0"):
		number, problem = number-1, "a no-break space (U+00A0) where a space belongs"
	case strings.HasPrefix(line, "<<<<<<<"), strings.HasPrefix(line, "======="), strings.HasPrefix(line, ">>>>>>>"):
		problem = "an unresolved merge conflict"
	case strings.HasPrefix(problem, "unknown anchor"):
		// The parser quotes the name, which may be a password that starts with *.
		problem = "an alias (*) whose anchor is not earlier in the same document; quote text that starts with *"
	case problem == "found unexpected end of stream":
		problem = "a quote that is never closed"
	case problem == "did not find expected key", problem == "did not find expected '-' indicator":
		problem += "; check this line's indentation and quotes"
	case problem == "mapping values are not allowed in this context":
		problem += `; check the indentation, and quote text that holds ": "`
	case problem == "found character that cannot start any token":
		problem += "; quote text that starts with @, ` or %"
	}
	return errorAt(number, "invalid YAML: %s", problem)
}

// faultyLine finds the shortest run of lines that fails in the same way. The parser itself
// reports where the enclosing block began, which may be pages earlier, or no line at all.
func faultyLine(text string, lines []string, reported int, err error) int {
	const tooLargeToSearch = 2 << 20
	if len(text) > tooLargeToSearch {
		return min(reported, len(lines))
	}
	// At the end of a cut-off run the parser names another line, so only the problem is compared.
	problem := func(err error) string { return parserMessage.ReplaceAllString(err.Error(), "$2") }
	first := min(reported, len(lines)) - 1
	if strings.Contains(err.Error(), "unexpected end of stream") && reported >= len(lines) {
		first = 0
	}
	return 1 + first + sort.Search(len(lines)-1-first, func(i int) bool {
		_, got := decodeYAML(strings.Join(lines[:first+i+1], ""))
		return got != nil && problem(got) == problem(err)
	})
}
