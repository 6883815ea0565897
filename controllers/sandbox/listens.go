package sandbox

import (
	"strconv"

	"k8s.io/apimachinery/pkg/types"
)

// Listens reports whether this hub holds a port for a sandbox, which may still be starting.
func (s *Sandboxes) Listens(kinkCluster types.UID, port string) bool {
	i := s.instance(kinkCluster)
	return i != nil && strconv.Itoa(int(i.port)) == port && (i.starting() || i.err == nil)
}
