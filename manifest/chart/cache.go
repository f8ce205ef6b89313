package chart

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"
)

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
