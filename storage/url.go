package storage

import (
	"fmt"
	"net/url"
	"strings"

	"k8s.io/apiserver/pkg/storage/storagebackend"
)

const urlForms = "Write postgres://USER:PASSWORD@HOST/DATABASE for PostgreSQL, or https://HOST:2379,https://HOST:2379 for etcd."

// A location is a parsed datastore URL: either postgres or etcd is set.
type location struct {
	name     string // safe to print
	postgres string
	etcd     storagebackend.TransportConfig
}

// parseURL never repeats its input in an error: it may hold a password.
func parseURL(text string) (location, error) {
	text = strings.TrimSpace(text)
	switch scheme, _, _ := strings.Cut(text, "://"); scheme {
	case "postgres", "postgresql":
		return parsePostgres(text)
	case "http", "https":
		return parseEtcd(scheme, text)
	default:
		return location{}, withHint(urlForms, "the datastore URL is neither PostgreSQL's nor etcd's")
	}
}

func parsePostgres(text string) (location, error) {
	u, err := url.Parse(text)
	if err == nil {
		_, err = url.ParseQuery(u.RawQuery)
	}
	// An unescaped #, ? or / in a password ends the host early, and leaves the @ further on.
	if err != nil || u.Fragment != "" || strings.Contains(u.Path, "@") || u.Path == "" && strings.Contains(u.RawQuery, "@") {
		return location{}, withHint("Percent-encode any of @ : / ? # % in the password.", "the datastore URL cannot be parsed")
	}
	switch database := strings.TrimPrefix(u.Path, "/"); {
	case database == "":
		return location{}, withHint(urlForms, "the datastore URL names no database")
	case database != strings.ToLower(database) || strings.Contains(database, `"`):
		// kine would quietly use, and create, the database of the lower-case name.
		return location{}, withHint("Use a database with a plain lower-case name.", "the name of PostgreSQL database %q is not supported", database)
	}
	return location{name: fmt.Sprintf("postgres://%s%s", u.Host, u.Path), postgres: text}, nil
}

func parseEtcd(scheme, text string) (location, error) {
	if strings.Contains(text, "@") {
		return location{}, withHint("Give a client certificate instead: ?cacert=FILE&cert=FILE&key=FILE.", "etcd passwords are not supported")
	}
	var etcd storagebackend.TransportConfig
	endpoints, query, _ := strings.Cut(text, "?")
	for endpoint := range strings.SplitSeq(endpoints, ",") {
		if endpoint = strings.TrimSpace(endpoint); !strings.Contains(endpoint, "://") {
			endpoint = scheme + "://" + endpoint
		}
		u, err := url.Parse(endpoint)
		if err != nil || u.Scheme != scheme || u.Hostname() == "" || u.Port() == "" || strings.Trim(u.Path, "/") != "" {
			return location{}, withHint(urlForms, "etcd address %q is not of the form %s://HOST:PORT", endpoint, scheme)
		}
		etcd.ServerList = append(etcd.ServerList, scheme+"://"+u.Host)
	}

	const known = "etcd's URL takes ?cacert=FILE&cert=FILE&key=FILE after the last address."
	parameters, err := url.ParseQuery(query)
	if err != nil {
		return location{}, withHint(known, "the datastore URL's parameters cannot be parsed")
	}
	files := map[string]*string{"cacert": &etcd.TrustedCAFile, "cert": &etcd.CertFile, "key": &etcd.KeyFile}
	for name := range parameters {
		file, ok := files[name]
		if !ok {
			return location{}, withHint(known, "the datastore URL has an unknown parameter %q", name)
		}
		*file = parameters.Get(name)
	}
	switch {
	case scheme == "http" && len(parameters) > 0:
		return location{}, withHint("Write https://.", "the datastore URL names certificates, which http:// would not use")
	case (etcd.CertFile == "") != (etcd.KeyFile == ""):
		return location{}, withHint(known, "the datastore URL has only one of cert and key")
	case scheme == "https" && etcd.TrustedCAFile == "":
		return location{}, withHint(known, "the datastore URL does not say which authority signed etcd's certificate")
	}
	return location{name: strings.Join(etcd.ServerList, ","), etcd: etcd}, nil
}
