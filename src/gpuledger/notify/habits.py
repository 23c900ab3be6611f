"""Telling an owner about a habit once, and thanking them once it is fixed."""

import hashlib
import time
from urllib.parse import urlencode

from gpuledger.config import Config
from gpuledger.config.notify import HabitMessages
from gpuledger.config.settings import store_of, zone_of
from gpuledger.findings import Habit, find, wording
from gpuledger.findings.habits import document
from gpuledger.findings.results import Worth
from gpuledger.ledger.book import Book, open_book
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import window_of
from gpuledger.ledger.selection import Selection
from gpuledger.notify import Message, Owner, addresses_of, send
from gpuledger.notify.alerting import SENDING_S, Fired
from gpuledger.notify.job_mail import has_opted_out
from gpuledger.notify.receipts import Receipt, Receipts, sole_sender
from gpuledger.records.times import DAY_MS, to_ms
from gpuledger.render.document import Document, Text
from gpuledger.render.numbers import counted
from gpuledger.store.snapshot import Snapshot

_DAYS = 7  # that are looked at, before today
_LATEST_RUN = """
    SELECT nullif(cluster, '') AS cluster, labels FROM owners
    WHERE "user" IS NOT DISTINCT FROM ? AND team IS NOT DISTINCT FROM ? AND name = ?
    ORDER BY start_ms DESC NULLS LAST LIMIT 1"""


def tell_of_habits(config: Config, now_ms: int) -> Fired:
    """Send what is due. A habit whose last finding is older than the first call is passed over."""
    fired, settings, store = Fired(), config.notify.habits, Snapshot.open(store_of(config))
    if settings is None:
        return fired
    with sole_sender(store.folder, "habits") as receipts:
        if receipts is None:
            return fired
        since_ms = _kept(receipts, "since", now_ms).first_ms
        if not store.manifest.files:
            receipts.save(now_ms)
            return fired
        with open_book(store, config, zone_of(config)) as book:
            due = [
                (_kept(receipts, key, now_ms), habit)
                for habit in _habits(book, now_ms)
                if (key := _due(habit, settings, receipts, since_ms, now_ms))
            ]
            stop_s = time.monotonic() + SENDING_S
            # Those that keep failing go last, so that they cannot starve the rest.
            for receipt, habit in sorted(due, key=lambda pair: pair[0].failures):
                if time.monotonic() > stop_s:
                    fired.unfinished.add("habits")
                    break
                if _deliver(book, habit, receipt, fired):
                    receipts.save(now_ms)
        receipts.save(now_ms)
    return fired


def _habits(book: Book, now_ms: int) -> list[Habit]:
    start_ms = (now_ms // DAY_MS - _DAYS) * DAY_MS
    if not book.extent or book.extent.end_ms <= start_ms:
        return []
    window = window_of(book, Question(max(start_ms, book.extent.start_ms)))
    return find(Selection.load(book, Question(), window, with_activity=True)).habits


def _kept(receipts: Receipts, key: str, now_ms: int) -> Receipt:
    """The receipt, new if need be, which then does not run out."""
    receipt = receipts.by_key.setdefault(key, Receipt(now_ms, now_ms))
    if now_ms - receipt.last_ms > DAY_MS:
        receipt.last_ms = now_ms
    return receipt


def _due(
    habit: Habit, settings: HabitMessages, receipts: Receipts, since_ms: int, now_ms: int
) -> str | None:
    """The key of the message that this habit calls for, if any. It holds no name."""
    identity = ascii((habit.kind, habit.user, habit.team, habit.name))
    key = hashlib.sha256(identity.encode()).hexdigest()[:24]
    told = key in receipts.by_key and _kept(receipts, key, now_ms).arrived
    if habit.state == "fixed":
        return f"{key}/thanks" if told else None
    is_recent = habit.last_seen is not None and to_ms(habit.last_seen) > since_ms
    matters = habit.runs >= settings.runs and habit.gpu_hours >= settings.gpu_hours
    return key if habit.name and is_recent and matters else None


def _deliver(book: Book, habit: Habit, receipt: Receipt, fired: Fired) -> bool:
    """Whether it arrived anywhere. Once it has, only addresses that failed are tried again."""
    if receipt.arrived and not receipt.failures:
        return False
    if habit.user and has_opted_out(book.store.folder, habit.user):
        return False
    runs = book.db.rows(_LATEST_RUN, [habit.user, habit.team, habit.name])
    owner = Owner(habit.user, habit.team, **(runs[0] if runs else {}))
    addresses = [one for one in addresses_of(book.config, owner) if one not in receipt.arrived]
    if not addresses:
        receipt.failures = 0
        return False
    message = _message(habit, book.config)
    delivery = send(book.config, addresses, message, retry=False)
    receipt.arrived += delivery.arrived
    receipt.failures = receipt.failures + 1 if delivery.failed else 0
    fired.sent += [f"sent to {address}: {message.title}" for address in delivery.arrived]
    if delivery.failed:
        fired.unfinished.add("habits")
        fired.warnings.append(f"a message waits for the next round: {delivery.error}")
    return delivery.delivered


def _message(habit: Habit, config: Config) -> Message:
    whose = f"{habit.owner}'s jobs named {habit.name}"
    if habit.state == "fixed":
        title = f"Thank you: {habit.name} is fixed"
        lines = [
            f"The last {counted(habit.clean_runs, 'run')} of {whose} no longer had the "
            f'finding "{wording.kind_name(habit.kind)}".'
        ]
        if habit.saved.gpu_hours:
            saved = document.worth(habit.saved, config.currency)
            lines.append(f"That saved {saved} in the last week.")
    else:
        assert habit.example is not None
        title = f"{habit.name} {habit.summary}"
        lines = [
            f"In the last week this was found in {habit.runs:,} of {whose}, and came to "
            f"{document.worth(Worth(habit.gpu_hours, habit.cost), config.currency)}.",
            f"The costliest was job {habit.example.job_id}. "
            + wording.evidence_line(habit.example, thresholds=False),
            habit.example.action,
            "This is the only message about it, until it is fixed.",
        ]
    if url := config.dashboard.url:
        own = {"user": habit.user} if habit.user else {"team": habit.team}
        lines.append(f"{url.rstrip('/')}/findings?{urlencode(own, errors='replace')}")
    return Message.of(Document(title, lambda _: [Text(line) for line in lines]))
