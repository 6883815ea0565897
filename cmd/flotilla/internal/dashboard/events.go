package dashboard

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// frameTime is the least time between two updates of a page.
const frameTime = 250 * time.Millisecond

// serveEvents sends the browser its screen now and after each change.
func (s *Server) serveEvents(w http.ResponseWriter, r *http.Request) {
	query, err := parseQuery(r.URL.Query())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	var last []byte
	for {
		fleet, outdated, err := s.source.Fleet()
		shown := query.screen(fleet)
		if err != nil {
			shown.HubError = err.Error()
		}
		data, err := json.Marshal(shown)
		if err != nil {
			return
		}
		// A change off the screen can still alter an open explanation.
		if bytes.Equal(data, last) {
			_, err = fmt.Fprint(w, "event: elsewhere\ndata:\n\n")
		} else {
			_, err = fmt.Fprintf(w, "data: %s\n\n", data)
		}
		if err != nil || http.NewResponseController(w).Flush() != nil {
			return
		}
		last = data

		time.Sleep(frameTime)
		select {
		case <-r.Context().Done():
			return
		case <-outdated:
		}
	}
}
