package gateway

import (
	"net/url"
	"slices"
	"strings"
)

// resolvePath removes dot segments from u, so that the endpoint is asked for
// the path that was routed, and returns that path in the form that rules are
// compared in. It refuses a path whose meaning depends on whether the endpoint
// takes an escaped slash for a slash.
func resolvePath(u *url.URL) (path string, ok bool) {
	if u.Path == "" {
		return "/", true
	}
	if u.RawPath == "" && !strings.Contains(u.Path, "/.") {
		return u.Path, true
	}

	// EscapedPath would turn %2F into a slash if the client left any other byte unescaped.
	raw := u.RawPath
	if raw == "" {
		raw = u.EscapedPath()
	}
	segments := strings.Split(raw, "/")[1:]
	var escaped, decoded []string
	for i, segment := range segments {
		text, err := url.PathUnescape(segment)
		if err != nil {
			return "", false
		}
		switch {
		case text == "." || text == "..":
			if text == ".." && len(escaped) > 0 {
				escaped, decoded = escaped[:len(escaped)-1], decoded[:len(decoded)-1]
			}
			if i < len(segments)-1 {
				continue
			}
			segment, text = "", "" // "/a/." is "/a/"
		case slices.Contains(strings.Split(text, "/"), ".."):
			return "", false
		case (&url.URL{Path: text, RawPath: segment}).EscapedPath() != segment:
			segment = url.PathEscape(text)
		}
		escaped, decoded = append(escaped, segment), append(decoded, text)
	}
	u.Path, u.RawPath = "/"+strings.Join(decoded, "/"), "/"+strings.Join(escaped, "/")
	return decodePath(u.RawPath), true
}

// decodePath undoes percent-escapes, except that an escaped slash stays inside
// its segment. A stray percent sign, which a rule may hold, stands for itself.
func decodePath(path string) string {
	if !strings.Contains(path, "%") {
		return path
	}
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		if text, err := url.PathUnescape(segment); err == nil {
			segments[i] = strings.ReplaceAll(text, "/", "%2F")
		}
	}
	return strings.Join(segments, "/")
}
