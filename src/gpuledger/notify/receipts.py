"""What the store remembers of messages, so that none is sent twice."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gpuledger.records.times import DAY_MS
from gpuledger.store import manifest
from gpuledger.store.permissions import try_lock
from gpuledger.store.transaction import writing

KEPT_MS = 60 * DAY_MS


@dataclass
class Receipt:
    """Where one message has arrived."""

    first_ms: int  # when the message first fell due
    last_ms: int  # when it last did, to within a day
    arrived: list[str] = field(default_factory=list)
    failures: int = 0


class Receipts:
    """The receipts of one topic. Change `by_key`, then `save`."""

    def __init__(self, store: Path, topic: str) -> None:
        self._store, self._prefix = store, f"{topic}/"
        self._saved = {
            key.removeprefix(self._prefix): text
            for key, text in manifest.load(store).state.items()
            if key.startswith(self._prefix)
        }
        self.by_key = {key: Receipt(**json.loads(text)) for key, text in self._saved.items()}

    def save(self, now_ms: int) -> None:
        """Receipts that have not fallen due for 60 days are dropped."""
        texts = {
            key: json.dumps(asdict(receipt))
            for key, receipt in self.by_key.items()
            if receipt.last_ms > now_ms - KEPT_MS
        }
        if texts == self._saved:
            return
        with writing(self._store) as transaction:
            state = transaction.manifest.state
            for key in self._saved.keys() - texts.keys():
                state.pop(self._prefix + key, None)
            state.update({self._prefix + key: text for key, text in texts.items()})
        self._saved = texts


@contextmanager
def sole_sender(store: Path, topic: str) -> Iterator[Receipts | None]:
    """None while another process sends on this topic."""
    with try_lock(store, topic) as ours:
        yield Receipts(store, topic) if ours else None
