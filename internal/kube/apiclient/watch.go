package apiclient

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// A watch on which nothing arrives is either idle or stuck in a proxy. To tell which, it is closed after
// longestSilence, and the informer's next watch gets shortWatch as its time-out: a server that ends it
// on time is alive. Resuming a watch needs no list. The sum of both must stay below StaleAfter.
const (
	longestSilence = 15 * time.Second
	shortWatch     = 10 * time.Second
)

func (t *transport) watch(req *http.Request, info *request.RequestInfo) (*http.Response, error) {
	query := req.URL.Query()
	stopped, _ := req.Context().Value(temporaryKey{}).(<-chan struct{})
	key := informerKey{schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}.String(), info.Namespace, query.Get("labelSelector"), query.Get("fieldSelector"), stopped}
	informer, quiet := t.Watches.stateOf(key)
	if quiet && !query.Has("sendInitialEvents") {
		query.Set("timeoutSeconds", strconv.Itoa(int(shortWatch.Seconds())))
		req = withQuery(req, query)
	}
	response, err := t.retrier.do(req, func(req *http.Request) (*http.Response, error) { return t.send(req, longestSilence) })
	if err == nil && response.StatusCode == http.StatusOK {
		t.Watches.mu.Lock()
		defer t.Watches.mu.Unlock()
		informer.open = &watchBody{ReadCloser: response.Body, mu: &t.Watches.mu, informer: informer, opened: time.Now()}
		response.Body = informer.open
	}
	return response, err
}

// watchBody is one watch. It keeps its informer's state up to date, under the lock of Watches.
type watchBody struct {
	io.ReadCloser
	mu            *sync.Mutex
	informer      *informerState
	opened, heard time.Time
	// busy is set if data arrived early in the watch. Late data proves no activity: the server sends a bookmark before it ends even an idle watch.
	busy bool
}

func (b *watchBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	b.mu.Lock()
	defer b.mu.Unlock()
	if n > 0 {
		b.heard, b.busy = time.Now(), b.busy || time.Since(b.opened) < shortWatch/2
	}
	if errors.Is(err, errSilent) || errors.Is(err, io.EOF) {
		b.end(err)
		return n, io.EOF // Any other error would make the informer list again.
	}
	return n, err
}

func (b *watchBody) Close() error {
	b.mu.Lock()
	b.end(nil)
	b.mu.Unlock()
	return b.ReadCloser.Close()
}

// end takes io.EOF if the server ended the watch, errSilent if it was cut for its silence, and nil if it broke off.
func (b *watchBody) end(cause error) {
	v, now := b.informer, time.Now()
	if v.open != b {
		return
	}
	settled := now.Sub(b.opened) >= settleTime
	if v.current = v.currentAt(now); settled && errors.Is(cause, io.EOF) {
		v.current = now
	}
	v.open, v.quiet = nil, errors.Is(cause, errSilent) || !settled || v.quiet && !b.busy
}
