package app

import (
	"context"
	"sync"
	"time"

	"github.com/zone-scheduler/zone-scheduler/internal/kube/apiclient"
)

const (
	// This many Bindings, with their Events and the watches, fit the 100 HTTP/2 streams of one connection to the API server.
	maxQuickBindings = 32
	// A Binding that takes longer counts only towards apiclient.MaxBindings, so that a few stuck pods hold up no others.
	slowBinding = 250 * time.Millisecond
)

// pacer lets the scheduler take the next pod only while the API server keeps up with the Bindings. Running
// ahead binds nothing sooner: it opens a TLS connection for each extra request,
// and gives another scheduler more time to fill the chosen node.
type pacer struct {
	// quick holds a token for each Binding that is not slow yet.
	quick           chan struct{}
	awaitRoomToBind func()
}

func newPacer(ctx context.Context, traffic *apiclient.Traffic) pacer {
	return pacer{quick: make(chan struct{}, maxQuickBindings), awaitRoomToBind: func() { traffic.AwaitRoomToBind(ctx) }}
}

// AwaitRoom implements search.Pacer.
func (p pacer) AwaitRoom() {
	p.quick <- struct{}{}
	<-p.quick
	p.awaitRoomToBind()
}

// Binding implements search.Pacer.
func (p pacer) Binding() (done func()) {
	select {
	case p.quick <- struct{}{}:
		leave := sync.OnceFunc(func() { <-p.quick })
		slow := time.AfterFunc(slowBinding, leave)
		return func() { slow.Stop(); leave() }
	default: // A pod that has its node never waits here.
		return func() {}
	}
}
