package apiclient

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"
)

// The API server gives up after a minute, so a request that is silent for longer is lost on the way.
const requestTimeout = 65 * time.Second

var errSilent = errors.New("no answer came in time")

// send fails with errSilent if the response does not begin within longestPause,
// or later pauses for longer than that. Its total time is not limited.
func (t *transport) send(req *http.Request, longestPause time.Duration) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	silence := time.AfterFunc(longestPause, func() { cancel(errSilent) })
	response, err := t.next.RoundTrip(req.WithContext(ctx))
	silence.Stop()
	if err != nil {
		cancel(err)
		return nil, context.Cause(ctx)
	}
	response.Body = &timedBody{ReadCloser: response.Body, ctx: ctx, cancel: cancel, silence: silence, longestPause: longestPause}
	return response, nil
}

type timedBody struct {
	io.ReadCloser
	ctx          context.Context
	cancel       context.CancelCauseFunc
	silence      *time.Timer
	longestPause time.Duration
}

func (b *timedBody) Read(buffer []byte) (int, error) {
	// The timer runs only while we wait for the server, so a slow reader does not cause a time-out.
	b.silence.Reset(b.longestPause)
	defer b.silence.Stop()
	n, err := b.ReadCloser.Read(buffer)
	if err != nil && errors.Is(context.Cause(b.ctx), errSilent) {
		err = errSilent
	}
	return n, err
}

func (b *timedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
