package trim

import (
	"hash/maphash"
	"maps"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	maxSharedMaps    = 4096
	maxSharedStrings = 1 << 15
)

var seed = maphash.MakeSeed()

// shared lets pods with equal maps hold one copy. Even a map of two resources takes 700 bytes,
// and a running container has five. Cached objects are never written to, so sharing is safe.
type shared struct {
	labelMaps    pool[uint64, map[string]string]
	resourceMaps pool[uint64, v1.ResourceList]
	strings      pool[string, string]
}

// text returns m with its keys and values interned. Plugins look up the same labels on thousands
// of nodes for each pod, and a separate copy on each node would miss the CPU's cache each time.
func (s *shared) text(m map[string]string) map[string]string {
	rebuilt := make(map[string]string, len(m))
	for key, value := range m {
		rebuilt[s.strings.first(key, key, maxSharedStrings)] = s.strings.first(value, value, maxSharedStrings)
	}
	return rebuilt
}

func (s *shared) labels(m map[string]string) map[string]string {
	var sum uint64
	for key, value := range m {
		sum += maphash.Comparable(seed, [2]string{key, value})
	}
	if len(m) > 0 {
		if known := s.labelMaps.first(sum, m, maxSharedMaps); maps.Equal(known, m) {
			return known
		}
	}
	return m
}

func (s *shared) resources(list v1.ResourceList) v1.ResourceList {
	var sum uint64
	for name, quantity := range list {
		sum += maphash.String(seed, string(name)) * (maphash.Comparable(seed, quantity.MilliValue()) | 1)
	}
	if len(list) > 0 {
		if known := s.resourceMaps.first(sum, list, maxSharedMaps); maps.EqualFunc(known, list, resource.Quantity.Equal) {
			return known
		}
	}
	return list
}

type pool[K comparable, V string | map[string]string | v1.ResourceList] struct {
	mu    sync.Mutex
	known map[K]V
}

// first returns the first value that was offered under key. The pool starts afresh once it holds limit values.
func (p *pool[K, V]) first(key K, value V, limit int) V {
	p.mu.Lock()
	defer p.mu.Unlock()
	if known, found := p.known[key]; found {
		return known
	}
	if p.known == nil || len(p.known) >= limit {
		p.known = map[K]V{}
	}
	p.known[key] = value
	return value
}
