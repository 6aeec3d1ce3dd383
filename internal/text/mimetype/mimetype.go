// Package mimetype names a file's type from its extension, the same on every machine.
package mimetype

import (
	"path"
	"strings"
)

const office = "application/vnd.openxmlformats-officedocument."

var byExtension = map[string]string{
	".arrow": "application/vnd.apache.arrow.file", ".bmp": "image/bmp", ".css": "text/css", ".csv": "text/csv",
	".db": "application/vnd.sqlite3", ".docx": office + "wordprocessingml.document", ".geojson": "application/geo+json",
	".gif": "image/gif", ".gz": "application/gzip", ".htm": "text/html", ".html": "text/html",
	".ipynb": "application/x-ipynb+json", ".jpeg": "image/jpeg", ".jpg": "image/jpeg", ".js": "text/javascript",
	".json": "application/json", ".jsonl": "application/jsonl", ".log": "text/plain", ".md": "text/markdown",
	".mp3": "audio/mpeg", ".mp4": "video/mp4", ".ndjson": "application/jsonl", ".ods": "application/vnd.oasis.opendocument.spreadsheet",
	".ogg": "audio/ogg", ".parquet": "application/vnd.apache.parquet", ".pdf": "application/pdf", ".png": "image/png",
	".pptx": office + "presentationml.presentation", ".py": "text/x-python", ".sh": "application/x-sh", ".sql": "application/sql",
	".sqlite": "application/vnd.sqlite3", ".svg": "image/svg+xml", ".tar": "application/x-tar", ".tex": "application/x-tex",
	".tif": "image/tiff", ".tiff": "image/tiff", ".toml": "application/toml", ".tsv": "text/tab-separated-values",
	".txt": "text/plain", ".wav": "audio/wav", ".webm": "video/webm", ".webp": "image/webp", ".xls": "application/vnd.ms-excel",
	".xlsx": office + "spreadsheetml.sheet", ".xml": "application/xml", ".yaml": "application/yaml", ".yml": "application/yaml",
	".zip": "application/zip",
}

// ByName returns the MIME type for a file name, or application/octet-stream.
func ByName(name string) string {
	if mimeType, ok := byExtension[strings.ToLower(path.Ext(name))]; ok {
		return mimeType
	}
	return "application/octet-stream"
}
