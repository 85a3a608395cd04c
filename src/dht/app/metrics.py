"""What the service tells Prometheus."""

from collections.abc import Callable, Iterator

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from dht.app.uploads import Uploads
from dht.line.inspector import Inspector


class _Results(Collector):
    def __init__(self, inspector: Inspector) -> None:
        self.inspector = inspector

    def collect(self) -> Iterator[CounterMetricFamily]:
        family = CounterMetricFamily("dht_results", "Images", labels=["decision", "label"])
        for labels, count in self.inspector.results.copy().items():
            family.add_metric(labels, count)
        yield family


class Metrics:
    def __init__(self, inspector: Inspector, uploads: Uploads) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        registry.register(_Results(inspector))
        self.refusals = prometheus.Counter(
            "dht_refusals", "Requests refused", ["status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "dht_request_seconds", "Time to a result", registry=registry
        )
        log = inspector.log

        def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
            prometheus.Gauge(f"dht_{name}", meaning, registry=registry).set_function(read)

        gauge("queue", "Requests under way", lambda: uploads.taken)
        gauge(
            "model_refused",
            "1 if the newest model is not in service",
            lambda: any(each.refusal for each in inspector.products),
        )
        gauge(
            "model_provisional",
            "1 if training saw too few defects to support the escape limit",
            lambda: any(each.live.provisional for each in inspector.products),
        )
        gauge(
            "model_escape_bound",
            "The escape rate that the training data supports",
            lambda: max(
                (o.escapes["bound"] for p in inspector.products if (o := p.live.outlook)), default=0
            ),
        )
        gauge(
            "workers_failing",
            "Background jobs whose last try failed",
            lambda: sum(each.trouble is not None for each in inspector.workers),
        )
        gauge(
            "shadow_skipped",
            "Images that a shadow model had no time for",
            lambda: inspector.shadows.skipped,
        )
        gauge(
            "missed_pictures",
            "Pictures in this log's hot folders that got no result",
            lambda: log.events.count("missed"),
        )
        gauge(
            "undelivered_results",
            "Results in this log that have yet to reach a file, a webhook or a sorted folder",
            lambda: sum(each.count for each in log.deliveries.backlogs()),
        )

    def render(self) -> bytes:
        return prometheus.generate_latest(self.registry)
