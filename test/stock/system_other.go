//go:build !linux

package stock

import (
	"errors"
	"os"
	"syscall"
)

func dieWithParent() *syscall.SysProcAttr { return nil }

func unshare() (*os.File, error) { return nil, errors.ErrUnsupported }

func enter(*os.File, func() error) error { return errors.ErrUnsupported }
