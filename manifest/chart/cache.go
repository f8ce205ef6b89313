package chart

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
)

// maxCached bounds the cache, in which a file counts as one diskBlock at least.
const maxCached, diskBlock = 256 << 20, 4 << 10

// cacheFile is the path of a file in the cache, or "" if there is no cache. Its failures only cost a download.
type cacheFile string

// cacheFile keeps servers apart, so that one cannot obtain another's private chart by naming its digest.
func (l Loader) cacheFile(server *url.URL, name string) cacheFile {
	dir := l.CacheDir
	if own := os.Getenv("THOLE_CACHE_DIR"); dir == "" && own != "" {
		dir = filepath.Join(own, "charts")
	} else if dir == "" {
		users, err := os.UserCacheDir()
		if err != nil {
			return ""
		}
		dir = filepath.Join(users, "thole", "charts")
	}
	return cacheFile(filepath.Join(dir, server.Scheme+"-"+url.QueryEscape(server.Host), name))
}

func (f cacheFile) read() []byte {
	data, _ := os.ReadFile(string(f))
	_ = os.Chtimes(string(f), time.Time{}, time.Now()) // It counts as used.
	return data
}

func (f cacheFile) write(data []byte) {
	dir := filepath.Dir(string(f))
	if f == "" || os.MkdirAll(dir, 0o700) != nil {
		return
	}
	temp, err := os.CreateTemp(dir, ".part-*")
	if err != nil {
		return
	}
	if _, err = temp.Write(data); temp.Close() != nil || err != nil || os.Rename(temp.Name(), string(f)) != nil {
		_ = os.Remove(temp.Name())
	}
	trimCache(filepath.Dir(dir))
}

// cachedName matches the paths of the cache's own files, also those that a killed process has left. The folder may have others.
var cachedName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(https?|oci)-[^/]+/([0-9a-f]{64,}\.tgz|index-[0-9a-f]{64}\.json|\.part-\d+)$`)
})

// trimCache keeps the files that were used last, as far as they fit into maxCached. It needs no
// lock: a file is read whole and then checked, so a process that loses one only downloads it again.
func trimCache(dir string) {
	type entry struct {
		path string
		fs.FileInfo
	}
	var entries []entry
	names, _ := fs.Glob(os.DirFS(dir), "*/*") // The pattern is valid.
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return !cachedName().MatchString(name) }) {
		path := filepath.Join(dir, name)
		if info, err := os.Lstat(path); err == nil {
			entries = append(entries, entry{path, info})
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, e := range entries {
		if total += max(e.Size(), diskBlock); total > maxCached && os.Remove(e.path) == nil {
			_ = os.Remove(filepath.Dir(e.path)) // It goes only if it is empty.
		}
	}
}

// cached returns the archive with that digest, and fetches it only if the cache lacks it. Without a valid digest it always fetches.
func (l Loader) cached(server *url.URL, wanted digest.Digest, fetch func() ([]byte, error)) ([]byte, error) {
	if wanted.Validate() != nil {
		return fetch()
	}
	file := l.cacheFile(server, wanted.Encoded()+".tgz")
	if packed := file.read(); wanted.Algorithm().FromBytes(packed) == wanted {
		return packed, nil
	}
	packed, err := fetch()
	if err != nil {
		return nil, err
	}
	if got := wanted.Algorithm().FromBytes(packed); got != wanted {
		return nil, fmt.Errorf("the archive has the digest %s, but is listed with %s", got, wanted)
	}
	file.write(packed)
	return packed, nil
}
