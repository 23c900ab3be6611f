"""Sources that have given nothing for a while."""

from collections.abc import Iterator, Sequence

from gpuledger.config import Config
from gpuledger.config.settings import store_of
from gpuledger.ingest.collect import health_by_source
from gpuledger.notify import Message
from gpuledger.notify.alerts import words
from gpuledger.notify.alerts.alert import Alert
from gpuledger.notify.receipts import Receipt, Receipts
from gpuledger.sources.live import Collector
from gpuledger.sources.prometheus.collector import PrometheusCollector
from gpuledger.store import manifest


def stale_sources(
    config: Config, sources: Sequence[Collector], receipts: Receipts, now_ms: int
) -> Iterator[Alert]:
    if not (settings := config.alerts.stale_collector):
        return
    known = health_by_source(manifest.load(store_of(config)))
    for source in sources:
        if not (health := known.get(source.name)):
            continue
        failing = (health.last_error_ms or 0) > (health.last_success_ms or 0)
        # A scheduler may have nothing new to tell; exporters always have.
        if isinstance(source, PrometheusCollector):
            well_ms = health.last_records_ms
            if well_ms and well_ms == max(health.last_success_ms or 0, health.last_error_ms or 0):
                continue  # however long the round took
        elif failing:
            well_ms = health.last_success_ms
        else:
            continue
        if well_ms is None:  # it never worked, so count from the first try
            first = receipts.by_key.setdefault(f"tried/{source.name}", Receipt(now_ms, now_ms))
            first.last_ms, well_ms = now_ms, first.first_ms
        if now_ms - well_ms >= settings.minutes * 60_000:
            error = health.last_error if failing else None
            message = Message(*words.stale_collector(source.name, (now_ms - well_ms) / 1000, error))
            yield Alert("stale_collector", source.name, config.notify.operator, message, well_ms)
