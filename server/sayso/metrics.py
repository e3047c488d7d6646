"""The Prometheus metrics of one process. No label holds text that a person wrote."""

from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_QUICK = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
_SLOW = (0.1, 0.5, 2, 5, 15, 60, 300)
_HUMAN = (5, 30, 120, 600, 3_600, 21_600, 86_400)


class Metrics:
    """The gauges, counters and histograms that /metrics serves."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        gauge = partial(Gauge, namespace="sayso", registry=self.registry)
        counter = partial(Counter, namespace="sayso", registry=self.registry)
        timer = partial(Histogram, namespace="sayso", registry=self.registry, buckets=_SLOW)

        self.waiting = gauge("waiting_cards", "Cards that wait for an answer.", ["kind"])
        self.oldest = gauge("oldest_card_age_seconds", "How long the oldest has waited.", ["kind"])
        self.workers = gauge("workers", "Workers that are up.")
        self.decisions = counter("decisions", "Decisions on calls.", ["decision"])
        self.runs = counter("runs", "Runs that have ended.", ["status"])
        self.tokens = counter("tokens", "Tokens, as models count them.", ["kind"])
        self.answers = timer("answer_seconds", "From a card to its answer.", buckets=_HUMAN)
        self.replies = timer("model_seconds", "From a request to the model's whole reply.")
        self.calls = timer("call_seconds", "How long tools ran.")
        self.requests = timer(
            "request_seconds",
            "From a request to the start of its reply.",
            ["method", "route", "status"],
            buckets=_QUICK,
        )
