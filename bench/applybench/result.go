package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// A sample is one run of one process.
type sample struct {
	Seconds   float64 `json:"seconds"`
	PeakBytes int64   `json:"peakBytes"`
	Requests  int     `json:"requests"`
	Writes    int     `json:"writes"`
}

// A result is a row's samples, by contender.
type result struct {
	Apps    int                 `json:"apps"`
	Server  string              `json:"server"`
	Samples map[string][]sample `json:"samples"`
}

func loadResult(dir, row string) (result, error) {
	var r result
	path := filepath.Join(dir, row+".json")
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err != nil {
		return r, err
	}
	if err := json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

func (r result) save(dir, row string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, row+".json"), data, 0o644)
}

// A summary has the spread of times, and the worst run's counts and memory.
type summary struct {
	runs, requests, writes   int
	fastest, median, slowest float64
	megabytes                float64
}

// summary needs a contender that has samples.
func (r result) summary(contender string) summary {
	var s summary
	var times []float64
	for _, run := range r.Samples[contender] {
		times = append(times, run.Seconds)
		s.requests, s.writes = max(s.requests, run.Requests), max(s.writes, run.Writes)
		s.megabytes = max(s.megabytes, float64(run.PeakBytes)/1e6)
	}
	slices.Sort(times)
	s.runs = len(times)
	s.fastest, s.median, s.slowest = times[0], (times[(s.runs-1)/2]+times[s.runs/2])/2, times[s.runs-1]
	return s
}
