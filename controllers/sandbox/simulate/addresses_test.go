package simulate

import (
	"net/netip"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

func numbered(i int) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i), UID: types.UID(strconv.Itoa(i))}}
}

func TestEveryAddressOfANodeIsUsedOnce(t *testing.T) {
	book, node := newIPAllocator(), netip.MustParsePrefix("10.128.3.0/24")
	survivor, done := numbered(1000), numbered(1001)
	survivor.Status.PodIP = "10.128.3.2"
	done.Status = corev1.PodStatus{PodIP: "10.128.3.3", Phase: corev1.PodSucceeded}
	book.restore(survivor)
	book.restore(done)

	for i := 3; i <= 254; i++ {
		require.Equal(t, "10.128.3."+strconv.Itoa(i), book.assign(numbered(i), node).String())
	}
	assert.False(t, book.assign(numbered(255), node).IsValid(), "the range is full")
	assert.Equal(t, "10.128.3.2", book.assign(survivor, node).String())

	book.release(cache.ObjectName{Name: "77"})
	assert.Equal(t, "10.128.3.77", book.assign(numbered(255), node).String())
}

func TestAPodWithAnOldNameGetsANewAddress(t *testing.T) {
	book, node := newIPAllocator(), netip.MustParsePrefix("10.128.0.0/24")
	pod := numbered(0)
	first := book.assign(pod, node)
	pod.UID = "successor"
	assert.NotEqual(t, first, book.assign(pod, node))
	_, held := book.holder(first)
	assert.False(t, held)
}
