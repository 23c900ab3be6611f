"""What the store remembers of each live source: its cursor, its health and its notices."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, astuple, dataclass, replace

from gpuledger.records.times import HOUR_MS, Window
from gpuledger.sources.live import Cursor, Piece
from gpuledger.store.manifest import DatedNotice, Manifest
from gpuledger.store.origins import events

_CURSOR, _HEALTH, _NOTICES = "collect/cursor/", "collect/health/", "collect/notices/"
_AGAIN = "collect/again/"
_SPAN = ""  # the subject of those that came with a slice of time


@dataclass
class Notices:
    """A source's notices, which last until what they speak of is read again without them."""

    by_subject: dict[str, list[DatedNotice]]

    def take(self, piece: Piece, raised: Iterable[DatedNotice]) -> Iterable[DatedNotice]:
        """Returns those that no later reading can take back."""
        if span := piece.span:
            start_ms, end_ms = span.start_ms, span.end_ms
            earlier = self.by_subject.get(_SPAN, [])
            parts = [replace(each, end_ms=min(each.end_ms, start_ms)) for each in earlier]
            parts += [replace(each, start_ms=max(each.start_ms, end_ms)) for each in earlier]
            parts += [replace(each, start_ms=start_ms, end_ms=end_ms) for each in raised]
            self.by_subject[_SPAN] = _joined(each for each in parts if each.start_ms < each.end_ms)
        elif piece.subject:
            self.by_subject[piece.subject] = sorted(raised)
        else:
            return map(_in_whole_hours, raised)
        return ()

    def shown(self) -> Iterator[DatedNotice]:
        return (_in_whole_hours(each) for found in self.by_subject.values() for each in found)


def _joined(notices: Iterable[DatedNotice]) -> list[DatedNotice]:
    joined: list[DatedNotice] = []
    for notice in sorted(notices):
        last = joined[-1] if joined else None
        if last and last.text == notice.text and notice.start_ms <= last.end_ms:
            joined[-1] = replace(last, end_ms=max(last.end_ms, notice.end_ms))
        else:
            joined.append(notice)
    return joined


def _in_whole_hours(notice: DatedNotice) -> DatedNotice:
    """So that a warning in every round does not change the store each minute."""
    start_ms, end_ms = notice.start_ms // HOUR_MS * HOUR_MS, -(-notice.end_ms // HOUR_MS) * HOUR_MS
    return replace(notice, start_ms=start_ms, end_ms=end_ms)


@dataclass(frozen=True)
class Health:
    last_success_ms: int | None = None
    last_error_ms: int | None = None
    last_error: str | None = None
    last_records_ms: int | None = None  # a source can answer, and yet have nothing


def health_by_source(manifest: Manifest) -> dict[str, Health]:
    return {
        key.removeprefix(_HEALTH): Health(**json.loads(value))
        for key, value in manifest.state.items()
        if key.startswith(_HEALTH)
    }


def save_health(manifest: Manifest, source: str, health: Health) -> None:
    manifest.state[_HEALTH + source] = json.dumps(asdict(health))


def cursor_of(manifest: Manifest, source: str) -> Cursor:
    cursor: Cursor = json.loads(manifest.state.get(_CURSOR + source, "{}"))
    return cursor


def save_cursor(manifest: Manifest, source: str, cursor: Cursor) -> None:
    manifest.state[_CURSOR + source] = json.dumps(dict(cursor))


def notices_by_source(manifest: Manifest) -> dict[str, Notices]:
    return {
        key.removeprefix(_NOTICES): Notices(
            {name: [DatedNotice(*row) for row in rows] for name, rows in json.loads(value).items()}
        )
        for key, value in manifest.state.items()
        if key.startswith(_NOTICES)
    }


def save_notices(manifest: Manifest, source: str, notices: Notices) -> None:
    rows = {name: list(map(astuple, found)) for name, found in notices.by_subject.items() if found}
    manifest.state[_NOTICES + source] = json.dumps(rows)


def sources(manifest: Manifest) -> list[str]:
    return [key.removeprefix(_CURSOR) for key in manifest.state if key.startswith(_CURSOR)]


def read_again(manifest: Manifest, source: str, span: Window) -> None:
    """Ask a source to read a span again, and drop what it said of it.

    Not in its cursor, which a run that is under way would write over.
    """
    manifest.state[f"{_AGAIN}{source}/{len(events(manifest))}"] = json.dumps(astuple(span))
    if notices := (by_source := notices_by_source(manifest)).get(source):
        manifest.notices.difference_update(notices.shown())
        notices.take(Piece("", (), None, span), ())
        manifest.notices.update(*(each.shown() for each in by_source.values()))
        save_notices(manifest, source, notices)


def spans_to_read_again(manifest: Manifest, source: str) -> dict[str, Window]:
    """By the key to remove once the source's cursor has taken it in."""
    return {
        key: Window(*json.loads(value))
        for key, value in manifest.state.items()
        if key.rpartition("/")[0] == _AGAIN + source
    }
