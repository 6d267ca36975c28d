package apiclient

import (
	"errors"
	"io"
	"net/http"
	"strconv"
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
	if quiet := t.Watches.asked(key); quiet && !query.Has("sendInitialEvents") {
		query.Set("timeoutSeconds", strconv.Itoa(int(shortWatch.Seconds())))
		req = withQuery(req, query)
	}
	return t.retrier.do(req, func(req *http.Request) (*http.Response, error) { return t.openWatch(req, key) })
}

func (t *transport) openWatch(req *http.Request, key informerKey) (*http.Response, error) {
	response, err := t.send(req, longestSilence)
	if err == nil && response.StatusCode == http.StatusOK {
		response.Body = &watchBody{ReadCloser: response.Body, watches: t.Watches, key: key, stream: t.Watches.opened(key)}
	}
	return response, err
}

// watchBody tells Watches what happens on one watch.
type watchBody struct {
	io.ReadCloser
	watches *Watches
	key     informerKey
	stream  *stream
}

func (b *watchBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	if n > 0 {
		b.watches.heard(b.stream)
	}
	switch {
	case errors.Is(err, errSilent):
		b.watches.ended(b.key, b.stream, cutForSilence)
		return n, io.EOF // Any other error would make the informer list again.
	case errors.Is(err, io.EOF):
		b.watches.ended(b.key, b.stream, endedByServer)
	}
	return n, err
}

func (b *watchBody) Close() error {
	b.watches.ended(b.key, b.stream, brokeOff)
	return b.ReadCloser.Close()
}
