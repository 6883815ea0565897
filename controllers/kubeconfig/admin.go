package kubeconfig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/flotilla-sh/flotilla/storage/durable"
)

// abandonedAfter is the age at which a lock counts as left by a program that was killed. kubectl holds it for milliseconds.
const abandonedAfter = 10 * time.Second

var currentContextLine = regexp.MustCompile(`(?m)^\s*"?current-context"?:[ \t]*["']?([^"',\r\n]*)`)

// errChanged says that another program wrote the file between the hub's read and its write.
var errChanged = errors.New("the file has changed")

// adminFile is the administrator's kubeconfig, which the user, kubectl and the hub all write.
type adminFile struct {
	path string
	// current is the current context as last seen, for the day that the file is lost.
	current string
}

// update merges the hub's entries into the file, and reports whether that took a write.
func (f *adminFile) update(ctx context.Context, ours entries) (wrote bool, err error) {
	err = wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(ctx context.Context) (done bool, err error) {
		if wrote, err = f.tryUpdate(ctx, ours); errors.Is(err, errChanged) {
			return false, nil
		}
		return true, err
	})
	return wrote, err
}

func (f *adminFile) tryUpdate(ctx context.Context, ours entries) (wrote bool, err error) {
	read, err := f.read()
	if err != nil {
		return false, err
	}
	config, damage := clientcmd.Load(read)
	if damage != nil || len(read) == 0 {
		// Starting again at the hub's context would send the user's next command to the whole fleet.
		config = clientcmdapi.NewConfig()
		config.CurrentContext = f.current
		if line := currentContextLine.FindSubmatch(read); line != nil {
			config.CurrentContext = string(bytes.TrimSpace(line[1]))
		}
	}
	f.current = config.CurrentContext

	// Both sides are encoded alike, so the user's comments and layout last for as long as nothing changes.
	before, err := clientcmd.Write(*config)
	if err != nil {
		return false, err
	}
	ours.mergeInto(config)
	after, err := clientcmd.Write(*config)
	if err != nil || bytes.Equal(before, after) {
		return false, err
	}
	return true, f.replace(ctx, read, after, damage)
}

// read takes a missing file for an empty one.
func (f *adminFile) read() ([]byte, error) {
	text, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return text, err
}

// replace writes next if the file still holds previous. If that is damaged, it is kept under another name.
func (f *adminFile) replace(ctx context.Context, previous, next []byte, damage error) error {
	// kubectl fails when it finds the lock taken, so the slow part comes before the lock.
	draft := f.path + ".new"
	defer os.Remove(draft)
	if err := os.WriteFile(draft, next, 0o600); err != nil {
		return err
	}
	if err := durable.Sync(draft); err != nil {
		return err
	}
	err := f.withLock(ctx, func() error {
		if now, err := f.read(); err != nil {
			return err
		} else if !bytes.Equal(now, previous) {
			return errChanged
		}
		if damage != nil {
			kept := fmt.Sprintf("%s.damaged-%s", f.path, time.Now().UTC().Format("20060102-150405.000"))
			if err := durable.WriteFile(kept, previous); err != nil {
				return err
			}
			logr.FromContextOrDiscard(ctx).Error(damage, "The administrator's kubeconfig is damaged, and is written anew. Copy your own entries from the old one.", "old", kept)
		}
		return os.Rename(draft, f.path)
	})
	if err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(f.path))
}

// withLock holds the lock file under which kubectl writes a kubeconfig.
func (f *adminFile) withLock(ctx context.Context, do func() error) error {
	lock, began := f.path+".lock", time.Now()
	err := wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		file, err := os.OpenFile(lock, os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			return true, file.Close()
		} else if !errors.Is(err, fs.ErrExist) {
			return false, err
		}
		// The wait is timed too, since the lock's date may come from a clock that was wrong.
		if info, err := os.Lstat(lock); err == nil && max(time.Since(info.ModTime()), time.Since(began)) > abandonedAfter {
			if err := os.Remove(lock); !errors.Is(err, fs.ErrNotExist) {
				return false, err
			}
		}
		return false, nil
	})
	if err != nil {
		return err
	}
	defer os.Remove(lock)
	return do()
}
