package agent

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/cellar/cellar/internal/text/mimetype"
)

func (f *File) open() (io.ReadCloser, error) {
	if f.Path == "" {
		return io.NopCloser(bytes.NewReader(f.Content)), nil
	}
	// Opening a pipe would block, and a device may have no end.
	info, err := os.Stat(f.Path)
	if err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("cannot attach %q: it is not a regular file; name one file at a time", f.Path)
	}
	file, err := os.Open(f.Path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot attach %q: %w; check the path", f.Path, pathErr.Err)
	}
	return file, err
}

// record reads the file through, to name and identify it.
func (f *File) record() (FileRecord, error) {
	content, err := f.open()
	if err != nil {
		return FileRecord{}, err
	}
	defer func() { _ = content.Close() }()
	hash := sha256.New()
	size, err := io.Copy(hash, content)
	if err != nil {
		return FileRecord{}, fmt.Errorf("cannot attach %q: %w", f.Path, err)
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	// An upload's name is its sender's, and may be a whole path from any system.
	name := path.Base(strings.ReplaceAll(cmp.Or(f.Name, filepath.Base(f.Path)), `\`, "/"))
	if name == "." || name == ".." || name == "/" {
		name = "data-" + sum[:8] + extensionFor(f.MIMEType)
	}
	return FileRecord{Name: strings.ToValidUTF8(name, "_"), Size: size, SHA256: sum, source: new(*f)}, nil
}

// isAtHand reports whether the file can still be read as it was attached.
func (f FileRecord) isAtHand() bool {
	if f.source == nil {
		return false
	}
	now, err := f.source.record()
	return err == nil && now.SHA256 == f.SHA256
}

func (f FileRecord) read() ([]byte, error) {
	content, err := f.source.open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	data, err := io.ReadAll(io.LimitReader(content, f.Size+1))
	if sum := sha256.Sum256(data); err == nil && hex.EncodeToString(sum[:]) != f.SHA256 {
		return nil, fmt.Errorf("%s has changed since it was attached: attach it again", quoteName(f.Name))
	}
	return data, err
}

// freeName numbers a file whose name another file of the same message has taken.
func freeName(file FileRecord, taken map[string]string) string {
	name, extension := file.Name, path.Ext(file.Name)
	for n := 2; taken[name] != "" && taken[name] != file.SHA256; n++ {
		name = fmt.Sprintf("%s-%d%s", strings.TrimSuffix(file.Name, extension), n, extension)
	}
	return name
}

var knownExtensions = strings.Fields(".csv .tsv .json .jsonl .xlsx .xls .parquet .txt .md .html .xml .zip .pdf .png .jpg .gif .webp .svg")

func extensionFor(mimeType string) string {
	mimeType, _, _ = strings.Cut(mimeType, ";")
	for _, extension := range knownExtensions {
		if strings.EqualFold(mimetype.ByName(extension), strings.TrimSpace(mimeType)) {
			return extension
		}
	}
	return ".bin"
}
