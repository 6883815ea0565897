package storage

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/storage/storagebackend"
)

func TestParseURL(t *testing.T) {
	two := []string{"https://a:2379", "https://[::1]:2379"}
	tests := map[string]location{
		"postgres://u:s3cret@db:5432/hub?sslmode=verify-full\r\n": {name: "postgres://db:5432/hub", postgres: "postgres://u:s3cret@db:5432/hub?sslmode=verify-full"},
		"postgresql:///hub?host=/run/db&password=s3cret":          {name: "postgres:///hub", postgres: "postgresql:///hub?host=/run/db&password=s3cret"},
		"http://a:2379/": {name: "http://a:2379", etcd: storagebackend.TransportConfig{ServerList: []string{"http://a:2379"}}},
		"https://a:2379, https://[::1]:2379?cacert=/my%20ca": {name: "https://a:2379,https://[::1]:2379", etcd: storagebackend.TransportConfig{ServerList: two, TrustedCAFile: "/my ca"}},
		"https://a:2379,[::1]:2379?cacert=ca&cert=c&key=k":   {name: "https://a:2379,https://[::1]:2379", etcd: storagebackend.TransportConfig{ServerList: two, TrustedCAFile: "ca", CertFile: "c", KeyFile: "k"}},
	}
	for text, want := range tests {
		got, err := parseURL(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
}

func TestABadURLIsExplainedWithoutItsPassword(t *testing.T) {
	for text, want := range map[string]string{
		"mysql://u:s3cret@db/hub":                 "neither PostgreSQL's nor etcd's",
		"host=db password=s3cret":                 "neither PostgreSQL's nor etcd's",
		"postgres://u:s3cret%@db/hub":             "Percent-encode",
		"postgres://u:s3cret#1@db/hub":            "Percent-encode",
		"postgres://u:12/s3cret@db/hub":           "Percent-encode",
		"postgres://u:12?s3cret@db/hub":           "Percent-encode",
		"postgres://u:s3cret@db":                  "names no database",
		"postgres://u:s3cret@db/Hub":              "lower-case",
		"https://u:s3cret@a:2379":                 "passwords are not supported",
		"https://a:2379?password=s3cret":          `unknown parameter "password"`,
		"https://a:2379,http://b:2379?cacert=ca":  "not of the form https://HOST:PORT",
		"http://a":                                "not of the form http://HOST:PORT",
		"http://a:2379?cacert=ca":                 "Write https://",
		"https://a:2379":                          "which authority",
		"https://a:2379?cacert=ca&cert=only-cert": "only one of cert and key",
	} {
		_, err := parseURL(text)
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
