"""What Prometheus reads."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sealegs.server.service import Service
from sealegs.server.stream import RECENT_FRAMES

_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_RECENT = f"over its last {RECENT_FRAMES} frames"
_OF_A_STREAM = (
    (CounterMetricFamily, "images", "Images that a stream has labelled."),
    (CounterMetricFamily, "failed", "Files sent to a stream that could not be read."),
    (CounterMetricFamily, "set_aside", "Images sent to a stream that were of none of the classes."),
    (CounterMetricFamily, "dropped_updates", "Updates that were undone because they were not finite."),
    (GaugeMetricFamily, "mean_confidence", f"A stream's mean confidence {_RECENT}."),
    (
        GaugeMetricFamily,
        "disagreement",
        f"The share of a stream's labels that are not zero-shot's, {_RECENT}.",
    ),
    (GaugeMetricFamily, "weak_match", "1 if the model seems unable to tell the classes apart on a stream."),
    (GaugeMetricFamily, "answers", "Images that a stream has been taught."),
    (GaugeMetricFamily, "frozen", "1 if the stream learns nothing."),
)


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("sealegs_requests", "Replies, by status.", ["status"], registry=registry)
        self.latency = Histogram(
            "sealegs_request_seconds",
            "From a request's start to its labels.",
            registry=registry,
            buckets=_SECONDS,
        )
        self.queue = Gauge("sealegs_queue_length", "Requests that are not yet answered.", registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """Read from the streams each time, so that a deleted one leaves no series behind."""
        all_stats = self._service.stats()
        for kind, field, meaning in _OF_A_STREAM:
            family = kind(f"sealegs_stream_{field}", meaning, labels=["stream"])
            for name, stats in all_stats.items():
                if (value := getattr(stats, field)) is not None:
                    family.add_metric([name], float(value))
            yield family
        yield CounterMetricFamily(
            "sealegs_failed_saves", "Snapshots that failed.", self._service.failed_saves
        )
