"""The service's Prometheus metrics. No label takes its values from a request, so the series cannot grow."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

_ROUTES = ("/predict", "/health", "/metrics")


class Metrics:
    """The metrics of one service, in a `registry` of their own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("acclimate_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram("acclimate_predict_seconds", "Time to answer with predictions.", registry=registry)
        self._predictions = Counter("acclimate_predictions", "Predictions of each class.", ["label"], registry=registry)
        self.reviews = Counter("acclimate_reviews", "Predictions sent to review.", registry=registry)
        self.not_kept = Counter("acclimate_not_kept", "Pictures for review that were not stored.", registry=registry)
        self.waiting = Gauge("acclimate_waiting_requests", "Requests that wait for predictions.", registry=registry)
        self.model = Info("acclimate_model", "The model that answers.", registry=registry)
        self.is_stale = Gauge("acclimate_model_stale", "1 while a newer model cannot be opened.", registry=registry)

    def count_request(self, path: str, status: int, seconds: float) -> None:
        self._requests.labels(path if path in _ROUTES else "other", status).inc()
        if (path, status) == ("/predict", 200):
            self._seconds.observe(seconds)

    def count_predictions(self, labels: Iterable[str]) -> None:
        for label in labels:
            self._predictions.labels(label).inc()
