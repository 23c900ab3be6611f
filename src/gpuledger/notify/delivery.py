"""Sending, and trying again."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from gpuledger.config import Config
from gpuledger.notify.message import Message
from gpuledger.notify.services import UnusableError, try_once
from gpuledger.render.text import printable

PAUSES_S = (1.0, 4.0)  # before the second try and the third


@dataclass(frozen=True)
class Delivery:
    arrived: list[str]  # taken by the mail server or the service; a later bounce is not seen
    failed: dict[str, str]  # address -> why

    @property
    def delivered(self) -> bool:
        """At one address at least."""
        return bool(self.arrived)

    @property
    def error(self) -> str | None:
        if not self.arrived and not self.failed:
            return "there is no address"
        return "; ".join(printable(f"{to}: {why}") for to, why in self.failed.items()) or None


def send(
    config: Config, addresses: Sequence[str], message: Message, *, retry: bool = True
) -> Delivery:
    """Never raises for a failed delivery. Each address gets a message of its own."""
    waiting = list(dict.fromkeys(addresses))
    delivery = Delivery([], {})
    for pause_s in (0, *PAUSES_S) if retry else (0,):
        if waiting:
            time.sleep(pause_s)
        for address in list(waiting):
            try:
                why = try_once(config.notify, address, message)
            except UnusableError as error:
                delivery.failed[address] = str(error)
                waiting.remove(address)
                continue
            if why:
                delivery.failed[address] = why
            else:
                delivery.arrived.append(address)
                delivery.failed.pop(address, None)
                waiting.remove(address)
    return delivery
