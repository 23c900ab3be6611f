"""What the store remembers of each source."""

import json
from dataclasses import asdict, astuple, dataclass

from gpuledger.ingest.collect.notices import Notices
from gpuledger.records.times import Window
from gpuledger.sources.live import Cursor, Piece
from gpuledger.store.events import events
from gpuledger.store.manifest import DatedNotice, Manifest

_CURSOR, _HEALTH, _NOTICES = "collect/cursor/", "collect/health/", "collect/notices/"
_AGAIN = "collect/again/"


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
