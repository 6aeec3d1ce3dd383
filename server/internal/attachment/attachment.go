// Package attachment answers with a guest's file, for every protocol that the server speaks.
package attachment

import (
	"io"
	"mime"
	"net/http"
	"path"
)

// Send writes a guest's bytes in a way that no browser runs as a page or a script of this origin.
func Send(w http.ResponseWriter, r *http.Request, name string, content io.Reader) error {
	header := w.Header()
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	header.Set("Content-Security-Policy", "default-src 'none'; sandbox")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	if r.Method == http.MethodHead {
		return nil
	}
	_, err := io.Copy(w, content)
	return err
}
