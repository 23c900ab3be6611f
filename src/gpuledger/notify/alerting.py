"""Running the checks after a round of collecting, and sending each alert once for each episode."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from gpuledger.config import Config
from gpuledger.config.notify import Alerts
from gpuledger.config.settings import store_of, zone_of
from gpuledger.errors import InputError
from gpuledger.ledger.book import Book, open_book
from gpuledger.notify import send
from gpuledger.notify.alert_checks import (
    Alert,
    is_current,
    last_whole_hour_ms,
    slower_jobs,
    spent_budgets,
    stale_sources,
    still_jobs,
)
from gpuledger.notify.receipts import Receipt, Receipts, sole_sender
from gpuledger.records.times import DAY_MS
from gpuledger.sources.live import Collector
from gpuledger.store.snapshot import Snapshot

SENDING_S = 15  # of one round; what is left waits for the next
Check = Callable[[Book, int], Iterator[Alert]]
_HOURLY: dict[str, Check] = {"mfu_drop": slower_jobs, "budget": spent_budgets}


@dataclass
class Fired:
    """What a round did, as lines for its log."""

    sent: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unfinished: set[str] = field(default_factory=set)  # kinds to look at again in the next round


def _deliver(
    config: Config, alerts: Sequence[Alert], receipts: Receipts, now_ms: int, fired: Fired
) -> None:
    episodes = [(alert, _episode(alert, receipts, now_ms)) for alert in alerts]
    stop_s = time.monotonic() + SENDING_S
    # Those that keep failing go last, so that they cannot starve the rest.
    for alert, receipt in sorted(episodes, key=lambda pair: pair[1].failures):
        title = alert.message.title
        if not alert.addresses and not receipt.failures:
            fired.warnings.append(f"alert not sent, as `notify` gives no address: {title}")
            receipt.failures = 1
        for address in alert.addresses:
            if address in receipt.arrived:
                continue
            if time.monotonic() > stop_s:
                fired.unfinished.add(alert.kind)
                break
            delivery = send(config, [address], alert.message, retry=False)
            if delivery.delivered:
                receipt.arrived.append(address)
                receipts.save(now_ms)
                fired.sent.append(f"alert sent to {address}: {title}")
            else:
                receipt.failures += 1
                fired.unfinished.add(alert.kind)
                fired.warnings.append(f"an alert waits for the next round: {delivery.error}")


def _episode(alert: Alert, receipts: Receipts, now_ms: int) -> Receipt:
    key = f"{alert.kind}/{alert.subject}"
    receipt = receipts.by_key.get(key)
    if receipt is None or alert.well_ms > receipt.first_ms:
        receipt = receipts.by_key[key] = Receipt(now_ms, now_ms)
    elif now_ms - receipt.last_ms > DAY_MS:
        receipt.last_ms = now_ms
    return receipt


def fire_alerts(config: Config, sources: Sequence[Collector], now_ms: int) -> Fired:
    """Never raises: whatever goes wrong becomes a warning, so that collecting goes on."""
    fired = Fired()
    if config.alerts != Alerts():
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
    if checks and store.manifest.files:
        with _guarded("job or budget", fired), open_book(store, config, zone_of(config)) as book:
            for kind, check in checks.items():
                with _guarded(kind, fired):
                    alerts += check(book, now_ms)
            if not is_current(book, now_ms):  # a source is behind, and may catch up
                fired.unfinished.add("mfu_drop")
    # An idle or hung job's MFU has dropped too, which is no news.
    still = {alert.subject for alert in alerts if alert.kind in ("idle_job", "hung_job")}
    alerts = [alert for alert in alerts if alert.kind != "mfu_drop" or alert.subject not in still]
    _deliver(config, alerts, receipts, now_ms, fired)
    for kind in (checks.keys() & _HOURLY.keys()) - fired.unfinished:
        receipts.by_key[f"checked/{kind}"] = this_hour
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
