"""Which checks a round runs. Whatever goes wrong in them, collecting goes on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gpuledger.config import Config
from gpuledger.config.settings import store_of, zone_of
from gpuledger.errors import InputError
from gpuledger.ledger.book import Book, open_book
from gpuledger.notify.alerts.alert import Alert
from gpuledger.notify.alerts.budgets import spent_budgets
from gpuledger.notify.alerts.collectors import stale_sources
from gpuledger.notify.alerts.episodes import Fired, deliver
from gpuledger.notify.alerts.jobs import is_current, last_whole_hour_ms, slower_jobs, still_jobs
from gpuledger.notify.receipts import Receipt, Receipts, sole_sender
from gpuledger.sources.live import Collector
from gpuledger.store.inbox import waiting_since_ms
from gpuledger.store.snapshot import Snapshot

Check = Callable[[Book, int], Iterator[Alert]]
_HOURLY: dict[str, Check] = {"mfu_drop": slower_jobs, "budget": spent_budgets}


def fire_alerts(config: Config, sources: Sequence[Collector], now_ms: int) -> Fired:
    fired = Fired()
    if any(dict(config.alerts).values()):
        with _guarded("any", fired), sole_sender(store_of(config), "alerts") as receipts:
            if receipts:
                _round(config, sources, receipts, now_ms, fired)
    return fired


def _round(
    config: Config, sources: Sequence[Collector], receipts: Receipts, now_ms: int, fired: Fired
) -> None:
    hour_ms = last_whole_hour_ms(now_ms)
    this_hour = Receipt(hour_ms, hour_ms)
    checks = {
        kind: check
        for kind, check in _HOURLY.items()
        if getattr(config.alerts, kind) and receipts.by_key.get(f"checked/{kind}") != this_hour
    }
    if config.alerts.idle_job or config.alerts.hung_job:
        checks = {"idle_job or hung_job": still_jobs, **checks}
    alerts = list(stale_sources(config, sources, receipts, now_ms))
    store = Snapshot.open(store_of(config))
    # While records wait for compaction the ledger stands still, so one look at it is enough.
    since_ms = waiting_since_ms(store.manifest)
    waiting = Receipt(since_ms, since_ms) if since_ms else None
    if waiting and receipts.by_key.get("checked/waiting") == waiting:
        checks = {}
    if checks and store.manifest.files:
        with _guarded("job or budget", fired), open_book(store, config, zone_of(config)) as book:
            for kind, check in checks.items():
                with _guarded(kind, fired):
                    alerts += check(book, now_ms)
            if not is_current(book, now_ms):  # a large store's newest rows may wait for an hour
                fired.unfinished.add("mfu_drop")
    # An idle or hung job's MFU has dropped too, which is no news.
    still = {alert.subject for alert in alerts if alert.kind in ("idle_job", "hung_job")}
    alerts = [alert for alert in alerts if alert.kind != "mfu_drop" or alert.subject not in still]
    deliver(config, alerts, receipts, now_ms, fired)
    for kind in (checks.keys() & _HOURLY.keys()) - fired.unfinished:
        receipts.by_key[f"checked/{kind}"] = this_hour
    if waiting and not fired.unfinished:
        receipts.by_key["checked/waiting"] = waiting
    receipts.save(now_ms)


@contextmanager
def _guarded(kind: str, fired: Fired) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        why = f"an unforeseen {type(error).__name__} arose. Please report it."
        if isinstance(error, InputError):
            why = str(error).replace("\n", ". ")
        fired.unfinished.add(kind)
        fired.warnings.append(f"could not check for {kind} alerts: {why}")
