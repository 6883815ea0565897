package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"
)

// A figure is one run's result for one row of the table.
type figure struct {
	name, unit string
	value      float64
	// With against set, the goal is for value / baseline.
	against  string
	baseline float64
	goal     goal
}

// A goal is a bound. The zero goal is none.
type goal struct {
	sign  string
	limit float64
}

func atMost(limit float64) goal  { return goal{"≤", limit} }
func atLeast(limit float64) goal { return goal{"≥", limit} }

func (g goal) verdict(value float64) string {
	switch {
	case g.sign == "":
		return "-"
	case g.sign == "≤" && value <= g.limit, g.sign == "≥" && value >= g.limit:
		return g.sign + " " + number(g.limit) + ": met"
	default:
		return g.sign + " " + number(g.limit) + ": MISSED"
	}
}

// printTable prints a row for each name, with the median and range of its runs.
func printTable(out io.Writer, figures []figure) error {
	var names []string
	rows := map[string][]figure{}
	for _, f := range figures {
		if rows[f.name] == nil {
			names = append(names, f.name)
		}
		rows[f.name] = append(rows[f.name], f)
	}

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MEASURE\tMEDIAN (RANGE)\tBASELINE\tRATIO\tGOAL")
	for _, name := range names {
		var values, baselines, ratios []float64
		for _, f := range rows[name] {
			values, baselines, ratios = append(values, f.value), append(baselines, f.baseline), append(ratios, f.value/f.baseline)
		}
		first := rows[name][0]
		baseline, ratio, judged := "-", "-", median(values)
		if first.against != "" {
			baseline, ratio, judged = number(median(baselines))+" "+first.against, spread(ratios), median(ratios)
		}
		fmt.Fprintf(table, "%s\t%s %s\t%s\t%s\t%s\n", name, spread(values), first.unit, baseline, ratio, first.goal.verdict(judged))
	}
	return table.Flush()
}

func spread(values []float64) string {
	if len(values) == 1 {
		return number(values[0])
	}
	return fmt.Sprintf("%s (%s to %s)", number(median(values)), number(slices.Min(values)), number(slices.Max(values)))
}

// number keeps three digits, and never uses an exponent for a large value.
func number(value float64) string {
	if math.Abs(value) >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

func median[T ~int64 | ~float64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }
