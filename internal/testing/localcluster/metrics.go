package localcluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/zone-scheduler/zone-scheduler/internal/metrics"
)

// Metrics is one scrape.
type Metrics model.Vector

// Metrics scrapes the scheduler.
func (s *Scheduler) Metrics(ctx context.Context) (Metrics, error) { return scrape(ctx, s.endpoint) }

// AwaitAtLeast returns once the Sum of a metric has reached least.
func (s *Scheduler) AwaitAtLeast(ctx context.Context, least int, name string, labels ...string) error {
	return s.Await(ctx, func(ctx context.Context) error {
		m, err := s.Metrics(ctx)
		if err != nil {
			return err
		}
		sum, err := m.Sum(name, labels...)
		if err == nil && sum < float64(least) {
			err = fmt.Errorf("%s%v is %v, below %d", name, labels, sum, least)
		}
		return err
	})
}

// Metrics scrapes the API server.
func (c *Cluster) Metrics(ctx context.Context) (Metrics, error) {
	return scrape(ctx, c.Client.Discovery().RESTClient())
}

func scrape(ctx context.Context, server rest.Interface) (Metrics, error) {
	text, err := server.Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(string(text)))
	if err != nil {
		return nil, fmt.Errorf("reading metrics: %w", err)
	}
	var all Metrics
	for _, family := range families {
		samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)
		if err != nil {
			return nil, fmt.Errorf("reading metrics: %w", err)
		}
		all = append(all, samples...)
	}
	return all, nil
}

// Sum adds up the series of one metric that have all of labels, each written as name=value. A metric or a label that does not
// exist is an error. One with labels is not served until it has a series, so until then it exists only if this project declares it.
func (m Metrics) Sum(name string, labels ...string) (sum float64, _ error) {
	exists, keys := false, sets.New[string]()
	for _, declared := range metrics.Definitions() {
		if declared.Name == name {
			exists = true
			keys.Insert(declared.Labels...)
		}
	}
	for _, sample := range m {
		if string(sample.Metric[model.MetricNameLabel]) != name {
			continue
		}
		exists = true
		for key := range sample.Metric {
			keys.Insert(string(key))
		}
		lacks := func(label string) bool {
			key, value, _ := strings.Cut(label, "=")
			return string(sample.Metric[model.LabelName(key)]) != value
		}
		if !slices.ContainsFunc(labels, lacks) {
			sum += float64(sample.Value)
		}
	}
	if !exists {
		return 0, fmt.Errorf("there is no metric %s", name)
	}
	for _, label := range labels {
		if key, _, _ := strings.Cut(label, "="); !keys.Has(key) {
			return 0, fmt.Errorf("the metric %s has no label %q", name, key)
		}
	}
	return sum, nil
}

// SumAny adds up the Sum for each of the alternatives, which are labels too.
func (m Metrics) SumAny(name string, alternatives []string, labels ...string) (total float64, _ error) {
	for _, alternative := range alternatives {
		sum, err := m.Sum(name, append([]string{alternative}, labels...)...)
		if err != nil {
			return 0, err
		}
		total += sum
	}
	return total, nil
}
