package stock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5"
	certutil "k8s.io/client-go/util/cert"
)

// Postgres is a PostgreSQL server on loopback that insists on TLS and a password.
type Postgres struct {
	// Process is replaced by each Start.
	*Process
	// URL names an empty database.
	URL string

	dir     string
	command Command
}

// PostgresPassword is the password in every Postgres URL, as it is written there.
const PostgresPassword = "s3cret%2F%40"

// StartPostgres needs root, to run the server as the user postgres. Close removes its files.
func StartPostgres(ctx context.Context) (_ *Postgres, err error) {
	// Debian keeps the server's programs off PATH.
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(found) == 0 {
		return nil, errors.New("PostgreSQL is needed and was not found: install Debian's postgresql")
	}
	bin := filepath.Dir(found[len(found)-1])
	// A test's own temporary directory is closed to other users.
	dir, err := os.MkdirTemp("", "postgres")
	if err != nil {
		return nil, err
	}
	p := &Postgres{dir: dir}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	if err := p.writeCredentials(); err != nil {
		return nil, err
	}
	port, err := FreePort(nil)
	if err != nil {
		return nil, err
	}

	asPostgres := Command{Program: "setpriv", Args: []string{"--reuid", "postgres", "--regid", "postgres", "--clear-groups", "--pdeathsig", "KILL"}}
	data := filepath.Join(dir, "data")
	if _, err := asPostgres.With(filepath.Join(bin, "initdb"), "-D", data, "-U", "postgres", "--pwfile", filepath.Join(dir, "password"), "-A", "scram-sha-256", "--no-sync").Run(ctx); err != nil {
		return nil, err
	}
	p.command = asPostgres.With(filepath.Join(bin, "postgres"), "-D", data, "-h", "127.0.0.1", "-p", strconv.Itoa(port), "-k", "",
		"-c", "ssl=on", "-c", "ssl_cert_file="+filepath.Join(dir, "tls.crt"), "-c", "ssl_key_file="+filepath.Join(dir, "tls.key"),
		"-c", "hba_file="+filepath.Join(dir, "hba"))
	p.URL = fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%d/postgres?sslmode=verify-full&sslrootcert=%s", PostgresPassword, port, filepath.Join(dir, "tls.crt"))
	return p, p.Start(ctx)
}

func (p *Postgres) writeCredentials() error {
	account, err := user.Lookup("postgres")
	if err != nil {
		return err
	}
	uid, err := strconv.Atoi(account.Uid)
	if err != nil {
		return err
	}
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	for name, content := range map[string][]byte{
		"tls.crt": cert, "tls.key": key, "password": []byte("s3cret/@"), "hba": []byte("hostssl all all 127.0.0.1/32 scram-sha-256\n"),
	} {
		path := filepath.Join(p.dir, name)
		if err := errors.Join(os.WriteFile(path, content, 0o600), os.Chown(path, uid, -1)); err != nil {
			return err
		}
	}
	return os.Chown(p.dir, uid, -1)
}

// Start starts the server again after Stop, on the same port and data.
func (p *Postgres) Start(ctx context.Context) error {
	process, err := p.command.Start(p.dir)
	if err != nil {
		return err
	}
	p.Process = process
	return process.Await(ctx, func(ctx context.Context) error {
		connection, err := pgx.Connect(ctx, p.URL)
		if err != nil {
			return err
		}
		return connection.Close(ctx)
	})
}

// Stop shuts the server down without waiting for its clients.
func (p *Postgres) Stop() error {
	if err := p.Signal(syscall.SIGINT); err != nil {
		return err
	}
	return p.Wait(context.Background())
}

// Close stops the server, if it runs, and removes its files.
func (p *Postgres) Close() {
	if p.Process != nil {
		_ = p.Stop()
		p.Kill()
	}
	_ = os.RemoveAll(p.dir)
}
