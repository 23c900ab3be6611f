"""What `import` and `store log` show."""

import shlex
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from itertools import groupby
from typing import Any
from zoneinfo import ZoneInfo

from gpuledger.ingest.corrections import Corrections
from gpuledger.ingest.importing import Imported
from gpuledger.ingest.origins import Entry, StoreLog
from gpuledger.ledger.periods import period_text
from gpuledger.records.times import DAY_MS, Window, from_ms, iso_utc, joined
from gpuledger.render import dates
from gpuledger.render.document import Blocks, Document, Row, Section, Table, Text
from gpuledger.render.numbers import counted
from gpuledger.store.origins import FORMAT_1

MOST_FILES = 20
MOST_PATHS = 6
_NOUNS = {"attempts": "job record", "log_events": "logged event", "nodes": "node record"}
_NOUNS |= {"usage": "usage row", "costs": "cloud charge", "serving_series": "serving metric"}


def counts(rows: Mapping[str, int]) -> str:
    """`3 job records, 1 sample`"""
    return ", ".join(
        counted(count, _NOUNS.get(table, table.replace("_", " ").removesuffix("s")))
        for table, count in rows.items()
    )


def import_document(result: Imported, zone: ZoneInfo) -> Document:
    """What an import took from each file, what time it covers and what it corrected."""
    return Document(
        "Import",
        lambda _: _import_blocks(result, zone),
        lambda: _import_json(result),
        lambda: import_rows(result),
        result.warnings,
    )


def _import_json(result: Imported) -> dict[str, Any]:
    return {
        "store": str(result.store),
        "import": result.number,
        "changed": result.changed,
        "corrected": asdict(result.corrections or Corrections()),
        "files": import_rows(result),
        "covers": [
            {
                "cluster": cluster,
                "basis": basis,
                "start": iso_utc(from_ms(span.start_ms)),
                "end": iso_utc(from_ms(span.end_ms)),
            }
            for cluster, basis, span in _spans(result)
        ],
        "warnings": result.warnings,
    }


def import_rows(result: Imported) -> list[dict[str, Any]]:
    return [
        {"file": str(file.path), "format": file.format, "records": file.intake.rows.total()}
        for file in result.files
    ]


def _import_blocks(result: Imported, zone: ZoneInfo) -> Blocks:
    read = [file for file in result.files if file.format]
    for file in read[:MOST_FILES]:
        held = counts({t: count for t, count in file.intake.rows.items() if t != "covers"})
        yield f"{file.path} ({file.format}): {held or 'no records'}"
    if len(read) > MOST_FILES:
        yield f"… and {len(read) - MOST_FILES:,} more files"
    spans = _spans(result)
    for cluster, _, span in spans[:MOST_FILES]:
        whose = f" of {cluster}" if cluster else ""
        yield (
            f"Covers the jobs{whose} in {period_text(span, zone)} ({zone.key}, end not included)."
        )
    if len(spans) > MOST_FILES:
        yield f"… and {len(spans) - MOST_FILES:,} more spans"
    if any(basis == "inferred" for _, basis, _ in spans):
        yield ("That is judged from the jobs. If it is not so, state it with --covers START..END.")
    elif not spans and any(len(file.covers) for file in read):
        yield "These job ids were in the store already, so they cover no new time."
    elif not spans and any(file.intake.rows["attempts"] for file in read):
        yield (
            "These jobs cover no span of time. If none is missing, say so with --covers START..END."
        )
    if (fixed := result.corrections) and fixed.jobs:
        before, after = (f"{h:,.2f}" for h in (fixed.gpu_hours_before, fixed.gpu_hours_after))
        hours = f"of {after}" if before == after else f"from {before} to {after}"
        yield f"Corrected {counts({'finished job': fixed.jobs})}, {hours} GPU-hours:"
        for example in fixed.examples:
            yield Text(example, indent=2)
    outcome = "Added to the store" if result.changed else "Nothing new for the store"
    yield Text(f"{outcome} in {result.store}", "strong")
    yield (f"This is import {result.number}; `gpuledger store undo {result.number}` takes it out.")


def _spans(result: Imported) -> list[tuple[str | None, str, Window]]:
    alike = defaultdict(list)
    for row in result.covers.to_pylist():
        alike[row["cluster"], row["basis"]].append(Window(row["start_ms"], row["end_ms"]))
    return [(*key, span) for key, spans in alike.items() for span in joined(spans)]


def log_document(log: StoreLog, zone: ZoneInfo) -> Document:
    """Where a store's records came from, and what was done to it."""
    return Document(
        "Store log",
        lambda _: _log_blocks(log, zone),
        lambda: _log_json(log),
        lambda: _log_rows(log),
    )


def _log_json(log: StoreLog) -> dict[str, Any]:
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


def _log_rows(log: StoreLog) -> list[dict[str, Any]]:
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


def _log_blocks(log: StoreLog, zone: ZoneInfo) -> Blocks:
    yield Text(f"The store in {log.store}. Times are {zone.key}.", "strong")
    width = max((len(entry.origin.id) for entry in log.imports), default=0)
    for entry in log.imports:
        first, *rest = _import_lines(entry, zone)
        lines = [Text(line, indent=width + 2) for line in rest]
        yield Section("", [Text(first, label=f"{entry.origin.id:>{width}}  "), *lines])
    for source, entries in groupby(log.collected, lambda entry: entry.origin.source):
        rows = [Row([each.origin.id, _day(each) or "", _held(each)]) for each in entries]
        title = f"Collected from {source}" if source else "Collected in format 1"
        yield Section(title, [Table(["id", "day (UTC)", "records"], rows, text_columns=3)])
    events = [
        Text(f"{one.user}: {one.action} {one.detail}", label=f"{_moment(one.time_ms, zone)}  ")
        for one in log.events
    ]
    yield Section("", events) if events else None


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
