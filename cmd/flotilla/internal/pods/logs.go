package pods

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// relistInterval is how often following looks for pods that are new or have restarted.
const relistInterval = 2 * time.Second

// Line is one line of a container's log, or why there are no more.
type Line struct {
	Member    string `json:"member"`
	Pod       string `json:"pod,omitempty"`
	Container string `json:"container,omitempty"`
	Text      string `json:"text"`
	Failed    bool   `json:"failed,omitempty"`
}

// stream names one run of one container.
type stream struct {
	member, pod, container string
	restarts               int32
}

// Logs calls emit, never twice at once, with the lines of every pod that the
// query selects. With options.Follow it goes on, taking in new pods, until ctx ends.
func Logs(ctx context.Context, members Members, query Query, options corev1.PodLogOptions, emit func(Line)) error {
	var mu sync.Mutex
	send := func(line Line) {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() == nil {
			emit(line)
		}
	}
	var reading sync.WaitGroup
	defer reading.Wait()

	seen := map[stream]bool{}
	for {
		listing, err := List(ctx, members, query)
		if err != nil {
			return err
		}
		for member, cause := range listing.Errors {
			if id := (stream{member: member}); !seen[id] {
				seen[id] = true
				send(Line{Member: member, Text: cause, Failed: true})
			}
		}
		for _, pod := range listing.Pods {
			started := pod.Ready > 0 || pod.Restarts > 0 || slices.Contains([]string{"Running", "Succeeded", "Failed"}, pod.Status)
			for _, container := range pod.Containers {
				id := stream{pod.Member, pod.Name, container, pod.Restarts}
				if seen[id] || options.Follow && !started || options.Container != "" && options.Container != container {
					continue
				}
				seen[id] = true
				reading.Go(func() { read(ctx, members, pod, container, options, send) })
			}
		}
		if !options.Follow {
			if len(seen) == 0 {
				return errors.New("no member has such a pod or container")
			}
			return nil
		}
		select {
		case <-time.After(relistInterval):
		case <-ctx.Done():
			return nil
		}
	}
}

func read(ctx context.Context, members Members, pod Pod, container string, options corev1.PodLogOptions, send func(Line)) {
	line := Line{Member: pod.Member, Pod: pod.Name}
	if len(pod.Containers) > 1 {
		line.Container = container
	}
	options.Container = container
	body, err := members[pod.Member].CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &options).Stream(ctx)
	if err == nil {
		defer body.Close()
		for text := bufio.NewReader(body); err == nil; {
			if line.Text, err = text.ReadString('\n'); line.Text != "" {
				line.Text = strings.TrimRight(line.Text, "\r\n")
				send(line)
			}
		}
	}
	if !errors.Is(err, io.EOF) {
		line.Text, line.Failed = err.Error(), true
		send(line)
	}
}
