// Package cli runs the built kubectl-zone against a real API server and scheduler.
package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/zone-scheduler/zone-scheduler/internal/testing/localcluster"
	"github.com/zone-scheduler/zone-scheduler/test/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// result is one run of the plugin.
type result struct {
	f              *fixture.Fixture
	code           int
	stdout, stderr string
}

func command(f *fixture.Fixture, args ...string) *exec.Cmd {
	// After the command's name, as kubectl passes them to a plugin, and before those that override them.
	common := []string{args[0], "--kubeconfig=" + f.Cluster.Kubeconfig, "--namespace=" + f.Namespace}
	return exec.CommandContext(f.T.Context(), fixture.Build(f.T, localcluster.KubectlZone), append(common, args[1:]...)...)
}

func zone(f *fixture.Fixture, args ...string) result {
	f.T.Helper()
	return pipe(f, "", args...)
}

func pipe(f *fixture.Fixture, stdin string, args ...string) result {
	f.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd := command(f, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		f.Must(err)
	}
	f.T.Logf("kubectl zone %s\n%s%s", strings.Join(args, " "), &stdout, &stderr)
	return result{f, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// want checks the exit code, and the output with each run of white space as one space.
func (r result) want(code int, parts ...string) result {
	r.f.T.Helper()
	if r.code != code {
		r.f.T.Errorf("exit code %d, want %d", r.code, code)
	}
	if err := fixture.ContainsAll(strings.Join(strings.Fields(r.stdout+r.stderr), " "), parts...); err != nil {
		r.f.T.Error(err)
	}
	return r
}

func decode[Report any](r result) (report Report) {
	r.f.T.Helper()
	r.f.Must(json.Unmarshal([]byte(r.stdout), &report))
	return report
}

// records says where the fixture's scheduler keeps group records.
func records(f *fixture.Fixture) string { return "--scheduler-namespace=" + f.Namespace }
