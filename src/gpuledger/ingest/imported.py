"""What an import took from each file."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any
from zoneinfo import ZoneInfo

from rich.console import Console

from gpuledger.ingest.store_log import counts
from gpuledger.ledger.periods import period_text
from gpuledger.records.covers import joined
from gpuledger.records.times import Window, from_ms, iso_utc
from gpuledger.render.screen import Screen
from gpuledger.store.writer import Corrections, Imported

MOST_FILES = 20


def as_json(result: Imported) -> dict[str, Any]:
    return {
        "store": str(result.store),
        "import": result.number,
        "changed": result.changed,
        "corrected": asdict(result.corrections or Corrections()),
        "files": as_rows(result),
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


def as_rows(result: Imported) -> list[dict[str, Any]]:
    return [
        {"file": str(file.path), "format": file.format, "records": file.intake.rows.total()}
        for file in result.files
    ]


def draw(result: Imported, console: Console, zone: ZoneInfo) -> None:
    screen = Screen(console)
    read = [file for file in result.files if file.format]
    for file in read[:MOST_FILES]:
        held = counts({t: count for t, count in file.intake.rows.items() if t != "covers"})
        screen.say(f"{file.path} ({file.format}): {held or 'no records'}")
    if len(read) > MOST_FILES:
        screen.say(f"… and {len(read) - MOST_FILES:,} more files")
    spans = _spans(result)
    for cluster, _, span in spans[:MOST_FILES]:
        whose = f" of {cluster}" if cluster else ""
        screen.say(
            f"Covers the jobs{whose} in {period_text(span, zone)} ({zone.key}, end not included)."
        )
    if len(spans) > MOST_FILES:
        screen.say(f"… and {len(spans) - MOST_FILES:,} more spans")
    if any(basis == "inferred" for _, basis, _ in spans):
        screen.say(
            "That is judged from the jobs. If it is not so, state it with --covers START..END."
        )
    elif not spans and any(len(file.covers) for file in read):
        screen.say("The store had these jobs already, so they cover no new time.")
    elif not spans and any(file.intake.rows["attempts"] for file in read):
        screen.say(
            "These jobs cover no span of time. If none is missing, say so with --covers START..END."
        )
    if (fixed := result.corrections) and fixed.jobs:
        before, after = (f"{h:,.2f}" for h in (fixed.gpu_hours_before, fixed.gpu_hours_after))
        hours = f"of {after}" if before == after else f"from {before} to {after}"
        screen.say(f"Corrected {counts({'finished job': fixed.jobs})}, {hours} GPU-hours:")
        for example in fixed.examples:
            screen.say(example, lead=screen.text("  "))
    outcome = "Added to the store" if result.changed else "Nothing new for the store"
    screen.say(f"{outcome} in {result.store}", "bold")
    screen.say(
        f"This is import {result.number}; `gpuledger store undo {result.number}` takes it out."
    )


def _spans(result: Imported) -> list[tuple[str | None, str, Window]]:
    alike = defaultdict(list)
    for row in result.covers.to_pylist():
        alike[row["cluster"], row["basis"]].append(Window(row["start_ms"], row["end_ms"]))
    return [(*key, span) for key, spans in alike.items() for span in joined(spans)]
