package main

import (
	"fmt"
	"html"
	"math"
	"os"
	"strings"
)

// writeChart draws the medians as dots on a logarithmic axis from 1 ms to 10 s.
func writeChart(path, title string, contenders []*contender) error {
	const width, left, top, row, decade, decades = 760, 300, 66, 32, 105, 4
	bottom := top + row*len(contenders) - row/2
	var svg strings.Builder
	add := func(format string, values ...any) { fmt.Fprintf(&svg, format+"\n", values...) }
	add(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" font-family="sans-serif" font-size="13" fill="#1f2328">`, width, bottom+34)
	add(`<rect width="100%%" height="100%%" rx="6" fill="#fff"/>`)
	add(`<text x="16" y="28" font-size="15" font-weight="bold">%s <tspan font-weight="normal" fill="#59636e">(median, logarithmic scale)</tspan></text>`, html.EscapeString(title))
	for i, label := range [decades + 1]string{"1 ms", "10 ms", "100 ms", "1 s", "10 s"} {
		add(`<path d="M%d %dV%d" stroke="#d1d9e0"/><text x="%[1]d" y="%[4]d" text-anchor="middle" fill="#59636e">%[5]s</text>`, left+i*decade, top-row/2, bottom, bottom+18, label)
	}
	for i, each := range contenders {
		milliseconds := 1000 * each.taken.median()
		x, y := left+decade*min(max(math.Log10(milliseconds), 0), decades), top+i*row
		colour, weight := "#818b98", "normal"
		if each.ours {
			colour, weight = "#0969da", "bold"
		}
		add(`<g font-weight="%s"><text x="%d" y="%d" text-anchor="end">%s</text>`, weight, left-12, y+4, html.EscapeString(each.label))
		add(`<path d="M%d %dH%.0f" stroke="%s" stroke-width="2"/><circle cx="%.0[3]f" cy="%[2]d" r="6" fill="%[4]s"/>`, left, y, x, colour)
		add(`<text x="%.0f" y="%d">%.*f ms</text></g>`, x+11, y+4, max(0, 1-int(math.Log10(milliseconds))/2), milliseconds)
	}
	add(`</svg>`)
	return os.WriteFile(path, []byte(svg.String()), 0o644)
}
