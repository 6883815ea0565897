package storage

import (
	"context"
	"errors"
)

func (s *Store) openDatastore(context.Context, Config) error {
	return errors.New("PostgreSQL and etcd are not supported yet")
}
