"""The live sources: whether they answer now, and how collecting from them has gone."""

from collections.abc import Iterator

from gpuledger.ingest.collect import Health
from gpuledger.records.times import DAY_MS
from gpuledger.render.dates import duration
from gpuledger.sources.live import Check, Collector
from gpuledger.sources.prometheus.collector import PrometheusCollector

STALE_MS = 2 * DAY_MS  # a daily cron job has missed its turn


def answers(collector: Collector, window_ms: int | None) -> Iterator[Check]:
    if window_ms and isinstance(collector, PrometheusCollector):
        return collector.check(window_ms)
    return collector.check()


def history(health: Health | None, configured: bool, now_ms: int) -> Check:
    def ago(time_ms: int) -> str:
        return f"{duration(max(now_ms - time_ms, 0) / 1000)} ago"

    subject, health = "collection", health or Health()
    if health.last_error_ms and health.last_error_ms >= (health.last_success_ms or 0):
        finding = f"The last run, {ago(health.last_error_ms)}, failed: {health.last_error}"
        cure = "Mend that and run `gpuledger collect`, which fills the gap."
    elif health.last_success_ms is None:
        return Check(subject, "warning", "It was never collected.", "Run `gpuledger collect`.")
    elif now_ms - health.last_success_ms > STALE_MS:
        finding = f"It was last collected {ago(health.last_success_ms)}."
        cure = "Run `gpuledger collect` from cron, or with --every 1m."
    elif health.last_records_ms is None or now_ms - health.last_records_ms > STALE_MS:
        last = "never gave records"
        if health.last_records_ms:
            last = f"last gave records {ago(health.last_records_ms)}"
        cure = "Check that it still records GPUs, and that this user may see them."
        return Check(subject, "warning", f"It answers, but {last}.", cure)
    else:
        return Check(subject, "ok", f"It was last collected {ago(health.last_success_ms)}.")
    # A source that is not configured may have been retired.
    return Check(subject, "problem" if configured else "warning", finding, cure)
