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
	labelMaps    pool[map[string]string]
	resourceMaps pool[v1.ResourceList]

	mu      sync.Mutex
	strings map[string]string
}

// text returns m with its keys and values interned. Plugins look up the same labels on thousands
// of nodes for each pod, and a separate copy on each node would miss the CPU's cache each time.
func (s *shared) text(m map[string]string) map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.strings == nil || len(s.strings) >= maxSharedStrings {
		s.strings = map[string]string{}
	}
	canonical := func(text string) string {
		if known, found := s.strings[text]; found {
			return known
		}
		s.strings[text] = text
		return text
	}
	rebuilt := make(map[string]string, len(m))
	for key, value := range m {
		rebuilt[canonical(key)] = canonical(value)
	}
	return rebuilt
}

func (s *shared) labels(m map[string]string) map[string]string {
	if len(m) == 0 {
		return m
	}
	var sum uint64
	for key, value := range m {
		sum += maphash.Comparable(seed, [2]string{key, value})
	}
	return s.labelMaps.canonical(sum, m, maps.Equal)
}

func (s *shared) resources(list v1.ResourceList) v1.ResourceList {
	if len(list) == 0 {
		return list
	}
	var sum uint64
	for name, quantity := range list {
		sum += maphash.String(seed, string(name)) * (maphash.Comparable(seed, quantity.MilliValue()) | 1)
	}
	return s.resourceMaps.canonical(sum, list, func(a, b v1.ResourceList) bool {
		return maps.EqualFunc(a, b, resource.Quantity.Equal)
	})
}

type pool[M map[string]string | v1.ResourceList] struct {
	mu     sync.Mutex
	byHash map[uint64]M
}

func (p *pool[M]) canonical(hash uint64, m M, equal func(a, b M) bool) M {
	p.mu.Lock()
	defer p.mu.Unlock()
	if known, found := p.byHash[hash]; found && equal(known, m) {
		return known
	}
	if p.byHash == nil || len(p.byHash) >= maxSharedMaps {
		p.byHash = map[uint64]M{}
	}
	p.byHash[hash] = m
	return m
}
