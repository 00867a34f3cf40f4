package main

import (
	"strings"
	"testing"

	"github.com/millrace-io/millrace/internal/clustertest"
)

func TestReportsEachTurbinesPeak(t *testing.T) {
	cluster := clustertest.Start(t, clustertest.Options{Nodes: 1})
	var out strings.Builder
	if err := run(t.Context(), cluster.Addrs()[0], &out); err != nil {
		t.Fatal(err)
	}
	const want = "turbine-0 peaked at 59 °C\nturbine-1 peaked at 64 °C\nturbine-2 peaked at 69 °C\nturbine-3 peaked at 74 °C\n"
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}
