package files

import "io/fs"

// Overlay is a file system with some files added or replaced. Those that are added are not listed.
type Overlay struct {
	fs.FS
	Added map[string][]byte
}

// Open implements [fs.FS].
func (o Overlay) Open(name string) (fs.File, error) {
	if data, ok := o.Added[name]; ok {
		return newFile(name, data), nil
	}
	return o.FS.Open(name)
}

// Stat implements [fs.StatFS].
func (o Overlay) Stat(name string) (fs.FileInfo, error) {
	if data, ok := o.Added[name]; ok {
		return info{name: name, size: len(data)}, nil
	}
	return fs.Stat(o.FS, name)
}

// ReadDir implements [fs.ReadDirFS].
func (o Overlay) ReadDir(name string) ([]fs.DirEntry, error) { return fs.ReadDir(o.FS, name) }

// ReadLink implements [fs.ReadLinkFS].
func (o Overlay) ReadLink(name string) (string, error) { return fs.ReadLink(o.FS, name) }

// Lstat implements [fs.ReadLinkFS].
func (o Overlay) Lstat(name string) (fs.FileInfo, error) { return fs.Lstat(o.FS, name) }
