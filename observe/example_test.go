package observe_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/observe"
)

func Example() {
	metrics, err := observe.Metrics(prometheus.NewRegistry())
	if err != nil {
		log.Fatal(err)
	}
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: dropWhatVaries}))
	backend := &cellartest.Fake{} // or one from package auto
	manager := cellar.NewManager(backend, cellar.Config{
		Observe: observe.All(observe.Spans(otel.GetTracerProvider()), observe.Audit(logger), metrics),
	})
	defer func() { _ = manager.Close() }()

	if _, err := manager.Tenant("acme", 0).RunOnce(context.Background(), cellar.Job{Code: "abc"}); err != nil {
		fmt.Println(err)
	}
	// Output:
	// level=INFO msg=execution tenant=acme kind=cell code_sha256=ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad status=ok
}

func dropWhatVaries(_ []string, attr slog.Attr) slog.Attr {
	if slices.Contains([]string{"time", "sandbox", "duration_ms"}, attr.Key) {
		return slog.Attr{}
	}
	return attr
}
