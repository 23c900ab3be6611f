"""Where a store's records came from, and what was done to it."""

import shlex
from collections.abc import Mapping
from itertools import groupby
from typing import Any
from zoneinfo import ZoneInfo

from rich.console import Console

from gpuledger.ledger.periods import period_text
from gpuledger.records.times import DAY_MS, Window, from_ms, iso_utc
from gpuledger.render import dates
from gpuledger.render.document import Row, Table
from gpuledger.render.screen import Screen
from gpuledger.store.origins import FORMAT_1, Entry, StoreLog

MOST_PATHS = 6
_NOUNS = {"attempts": "job record", "log_events": "logged event", "nodes": "node record"}
_NOUNS |= {"usage": "usage row", "serving_series": "serving metric"}


def counts(rows: Mapping[str, int]) -> str:
    """`3 job records, 1 sample`"""
    return ", ".join(
        f"{count:,} {_NOUNS.get(table, table.replace('_', ' ').removesuffix('s'))}"
        + "s" * (count != 1)
        for table, count in rows.items()
    )


def as_json(log: StoreLog) -> dict[str, Any]:
    return {
        "store": str(log.store),
        "imports": [
            _common(entry)
            | {
                "files": [
                    {key: file[key] for key in ("path", "format", "records", "sha256")}
                    for file in entry.files
                ]
                or [{"path": path} for path in entry.origin.paths],
                "options": entry.origin.options,
                "covers": [
                    {"start": _time(start_ms), "end": _time(end_ms)}
                    for start_ms, end_ms in entry.origin.spans_ms
                ],
            }
            for entry in log.imports
        ],
        "collected": [
            _common(entry)
            | {
                "source": entry.origin.source,
                "day": _day(entry),
                "node_listings": entry.origin.of_nodes,
                "waiting_rows": entry.waiting_rows,
            }
            for entry in log.collected
        ],
        "events": [
            {"time": _time(each.time_ms), "user": each.user, "action": each.action}
            | {"detail": each.detail}
            for each in log.events
        ],
    }


def as_rows(log: StoreLog) -> list[dict[str, Any]]:
    return [
        _common(entry)
        | {
            "records": sum(entry.rows.values()),
            "waiting_rows": entry.waiting_rows,
            "source": entry.origin.source,
            "day": _day(entry),
            "arguments": arguments(entry),
            "covers": " ".join("..".join(map(_time, span)) for span in entry.origin.spans_ms),
        }
        for entry in (*log.imports, *log.collected)
    ]


def draw(log: StoreLog, console: Console, zone: ZoneInfo) -> None:
    screen = Screen(console)
    screen.say(f"The store in {log.store}. Times are {zone.key}.", "bold")
    width = max((len(entry.origin.id) for entry in log.imports), default=0)
    for entry in log.imports:
        screen.line()
        first, *rest = _import_lines(entry, zone)
        screen.say(first, lead=screen.text(f"{entry.origin.id:>{width}}  ", "bold"))
        for line in rest:
            screen.say(line, lead=screen.text(" " * (width + 2)))
    for source, entries in groupby(log.collected, lambda entry: entry.origin.source):
        screen.line()
        screen.say(f"Collected from {source}" if source else "Collected in format 1", "bold")
        rows = [Row([each.origin.id, _day(each) or "", _held(each)]) for each in entries]
        screen.table(Table(["id", "day (UTC)", "records"], rows, text_columns=3))
    if log.events:
        screen.line()
    for event in log.events:
        when = screen.text(f"{_moment(event.time_ms, zone)}  ", "dim")
        screen.say(f"{event.user}: {event.action} {event.detail}", lead=when)


def arguments(entry: Entry) -> str:
    """Of `gpuledger import`, as far as they are shown."""
    origin = entry.origin
    words = [*map(shlex.quote, origin.paths[:MOST_PATHS]), *"…" * (len(origin.paths) > MOST_PATHS)]
    words += [f"--{name} {shlex.quote(value)}" for name, value in origin.options.items()]
    return " ".join(words)


def _import_lines(entry: Entry, zone: ZoneInfo) -> list[str]:
    origin = entry.origin
    if origin.id == FORMAT_1:
        return ["Stored in format 1, which kept no origins", counts(entry.rows)]
    undone = f", undone on {_moment(origin.undone_ms, zone)}" if origin.undone_ms else ""
    files = f" in {origin.file_count:,} files" * (origin.file_count > 1)
    spans = ", ".join(period_text(Window(*span), zone) for span in origin.spans_ms)
    return [
        f"{_moment(origin.time_ms, zone)} by {origin.user}{undone}",
        f"import {arguments(entry)}",
        (counts(entry.rows) or "no records") + files + f"; covers {spans}" * bool(spans),
    ]


def _held(entry: Entry) -> str:
    if entry.origin.undone_ms:
        return "undone"
    waiting = f"{entry.waiting_rows:,} rows waiting" * bool(entry.waiting_rows)
    return ", ".join(filter(None, [counts(entry.rows), waiting])) or "none"


def _common(entry: Entry) -> dict[str, Any]:
    origin = entry.origin
    return {
        "id": origin.id,
        "time": None if origin.id == FORMAT_1 else _time(origin.time_ms),
        "user": None if origin.id == FORMAT_1 else origin.user,
        "undone_at": origin.undone_ms and _time(origin.undone_ms),
        "records": entry.rows,
    }


def _day(entry: Entry) -> str | None:
    return None if entry.origin.day is None else _time(entry.origin.day * DAY_MS)[:10]


def _time(time_ms: int) -> str:
    return iso_utc(from_ms(time_ms // 1000 * 1000))


def _moment(time_ms: int, zone: ZoneInfo) -> str:
    return dates.moment(from_ms(time_ms), zone.key)[:16]
