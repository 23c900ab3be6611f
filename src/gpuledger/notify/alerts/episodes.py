"""Sending each alert once for each episode."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuledger.config import Config
from gpuledger.notify import send
from gpuledger.notify.alerts.alert import Alert
from gpuledger.notify.receipts import Receipt, Receipts
from gpuledger.records.times import DAY_MS

SENDING_S = 15  # of one round; what is left waits for the next


@dataclass
class Fired:
    sent: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unfinished: set[str] = field(default_factory=set)  # kinds to look at again in the next round


def deliver(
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
