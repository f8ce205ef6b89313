package discovery

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// diskLifetime is kubectl's.
const diskLifetime = 6 * time.Hour

func cacheFile(folder, server string) string {
	if folder == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(server))
	return filepath.Join(folder, fmt.Sprintf("thole-kinds-v1-%x.json", sum[:12]))
}

// readFile returns nil for a file that is absent, old or damaged.
func readFile(file string) *loaded {
	info, err := os.Stat(file)
	if err != nil || time.Since(info.ModTime()) > diskLifetime {
		return nil
	}
	var catalog Catalog
	if data, err := os.ReadFile(file); err != nil || json.Unmarshal(data, &catalog) != nil {
		return nil
	}
	return &loaded{catalog: &catalog, at: info.ModTime()}
}

// writeFile ignores failures: they cost the next process two requests.
func writeFile(file string, catalog *Catalog) {
	if file == "" || os.MkdirAll(filepath.Dir(file), 0o700) != nil {
		return
	}
	temp, err := os.CreateTemp(filepath.Dir(file), ".thole-kinds-*")
	if err != nil {
		return
	}
	err = json.NewEncoder(temp).Encode(catalog)
	if temp.Close() != nil || err != nil || os.Rename(temp.Name(), file) != nil {
		_ = os.Remove(temp.Name())
	}
}
