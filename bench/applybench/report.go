package main

import (
	"fmt"
	"html"
	"maps"
	"slices"
	"strings"
)

// A report is a row with its samples.
type report struct {
	row    row
	result result
}

// measured returns the contenders that have samples, in the row's order.
func (r report) measured() []string {
	var names []string
	for _, c := range r.row.contenders {
		if len(r.result.Samples[c.name]) > 0 {
			names = append(names, c.name)
		}
	}
	return names
}

// verdicts returns a line for each target that could be judged.
func verdicts(reports []report) string {
	var b strings.Builder
	for _, r := range reports {
		if len(r.result.Samples[thole]) == 0 {
			continue
		}
		for _, judge := range r.row.targets {
			if text, met := judge(r.result); text != "" {
				fmt.Fprintf(&b, "%-6s  %s: %s\n", map[bool]string{true: "met", false: "MISSED"}[met], r.row.title, text)
			}
		}
	}
	return b.String()
}

// table returns Markdown for the manual. A ratio is a median divided by thole's.
func table(reports []report) string {
	var b strings.Builder
	b.WriteString("| | Tool | Median | Ratio | Range | Runs | Requests | Writes | Peak memory |\n|---|---|--:|--:|--:|--:|--:|--:|--:|\n")
	setUps := map[string]bool{}
	for _, r := range reports {
		title := r.row.title
		for _, name := range r.measured() {
			s, ratio := r.result.summary(name), ""
			if name != thole && len(r.result.Samples[thole]) > 0 {
				ratio = fmt.Sprintf("%.2f", s.median/r.result.summary(thole).median)
			}
			fmt.Fprintf(&b, "| %s | %s | %s s | %s | %s–%s s | %d | %d | %d | %.0f MB |\n",
				title, name, seconds(s.median), ratio, seconds(s.fastest), seconds(s.slowest), s.runs, s.requests, s.writes, s.megabytes)
			title = ""
		}
		apps := r.result.Apps
		setUps[fmt.Sprintf("Kubernetes %s; a fleet of %d objects; \"many\" is %d; \"far\" adds %s each way.",
			r.result.Server, 4*apps+(apps+appsPerNamespace-1)/appsPerNamespace, apps*crowdPerApp, farDelay)] = true
	}
	return b.String() + "\n" + strings.Join(slices.Sorted(maps.Keys(setUps)), "\n") + "\n"
}

func seconds(s float64) string {
	switch {
	case s < 1:
		return fmt.Sprintf("%.3f", s)
	case s < 10:
		return fmt.Sprintf("%.2f", s)
	}
	return fmt.Sprintf("%.1f", s)
}

// chart returns an SVG with a panel per row, two abreast. Bars are medians, and lines the range.
func chart(reports []report) string {
	const panelWidth, labelWidth, barWidth, lineHeight, margin = 430, 95, 250, 18, 16
	var b strings.Builder
	top := margin
	for pair := range slices.Chunk(reports, 2) {
		lines := 0
		for column, r := range pair {
			left, names := margin+column*panelWidth, r.measured()
			lines = max(lines, len(names))
			longest := 0.0
			for _, name := range names {
				longest = max(longest, r.result.summary(name).slowest)
			}
			x := func(seconds float64) float64 { return float64(left+labelWidth) + seconds/longest*barWidth }
			fmt.Fprintf(&b, `<text x="%d" y="%d" font-weight="bold">%s</text>`+"\n", left, top+12, html.EscapeString(r.row.title))
			for i, name := range names {
				s, y := r.result.summary(name), top+(i+1)*lineHeight
				fmt.Fprintf(&b, `<text x="%d" y="%d">%s</text>`, left, y+11, html.EscapeString(name))
				fmt.Fprintf(&b, `<rect x="%.1f" y="%d" width="%.1f" height="13" fill="%s"/>`, x(0), y, x(s.median)-x(0), colour(name))
				fmt.Fprintf(&b, `<path d="M%.1f %d.5H%.1f" stroke="#24292f"/>`, x(s.fastest), y+6, x(s.slowest))
				fmt.Fprintf(&b, `<text x="%.1f" y="%d">%s s</text>`+"\n", x(s.slowest)+6, y+11, seconds(s.median))
			}
		}
		top += (lines+1)*lineHeight + margin
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12" fill="#24292f">
<title>Time to apply, by tool</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s<text x="%d" y="%d" fill="#57606a">Shorter is better. Bars are medians and lines the range; each panel has its own scale.</text>
</svg>
`, margin+2*panelWidth, top+2*margin, b.String(), margin, top+12)
}

func colour(contender string) string {
	switch contender {
	case thole:
		return "#0969da"
	case floor:
		return "#d0d7de"
	}
	return "#8c959f"
}
