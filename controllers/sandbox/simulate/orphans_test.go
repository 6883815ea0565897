package simulate

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhichPodsAreOrphaned(t *testing.T) {
	now := time.Unix(1e9, 0)
	dead, outOfService := &corev1.Node{}, &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: corev1.TaintNodeOutOfService}}}}
	tests := map[string]struct {
		nodeName      string
		node          *corev1.Node
		age           time.Duration
		deleted, want bool
	}{
		"not one that waits for the scheduler":  {age: time.Hour},
		"one deleted before it was scheduled":   {deleted: true, want: true},
		"not one whose node may be on its way":  {nodeName: "n", age: time.Second},
		"one whose node has gone":               {nodeName: "n", age: time.Hour, want: true},
		"not one on a dead node, even deleted":  {nodeName: "n", node: dead, age: time.Hour, deleted: true},
		"one deleted on a node out of service":  {nodeName: "n", node: outOfService, deleted: true, want: true},
		"not one that tolerates being so there": {nodeName: "n", node: outOfService, age: time.Hour},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-tt.age))}, Spec: corev1.PodSpec{NodeName: tt.nodeName}}
			if tt.deleted {
				pod.DeletionTimestamp = &metav1.Time{Time: now}
			}
			ended, _ := isOrphaned(pod, tt.node, now)
			assert.Equal(t, tt.want, ended)
		})
	}
}
