"""The ledger cut by place and time."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from gpuledger.ledger.book import Book
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import window_of
from gpuledger.ledger.selection import Row, Selection
from gpuledger.records.times import HOUR_MS, Window, from_ms
from gpuledger.service.results import Band, Heat

MOST_BANDS = 64
MOST_STEPS = 96
GPU_NAME = "node || ' ' || coalesce('#' || gpu, '(unnumbered)')"
_MEMBERS = pa.schema([("cluster", pa.string()), ("member", pa.string()), ("band", pa.int32())])


def node_heat(book: Book, question: Question, nodes: slice) -> Heat:
    window = window_of(book, question)
    starts_ms = step_starts(book, window, MOST_STEPS)
    return heat_of(Selection.load(book, question, window, starts_ms), starts_ms, "node", nodes)


def step_starts(book: Book, window: Window, most: int) -> list[int]:
    """Whole hours come from the rollups. Finer steps read every sample, so they are kept short."""
    hours = math.ceil((window.end_ms - window.start_ms) / HOUR_MS)
    return book.timeline_starts(window, min(hours, most) if hours > 12 else 48)


def heat_of(entries: Selection, starts_ms: Sequence[int], name: str, shown: slice) -> Heat:
    """`name` is SQL for what a row is. This uses up the view `entries`."""
    db = entries.book.db
    everyone = db.rows(f"""
        SELECT DISTINCT cluster, {name} AS member FROM entries WHERE capacity_s + unknown_s > 0""")
    everyone.sort(key=lambda row: (row["cluster"], _natural(row["member"])))
    members = everyone[shown]
    size = 1 << max(math.ceil(len(members) / MOST_BANDS) - 1, 0).bit_length()
    banded = (row | {"band": place // size} for place, row in enumerate(members))
    db.view_rows("heat_members", banded, _MEMBERS)
    db.view("heat_steps", pa.table({"step_ms": pa.array(starts_ms, pa.int64())}))
    db.run(f"""
        DROP VIEW IF EXISTS unbanded_entries;
        ALTER VIEW entries RENAME TO unbanded_entries;
        CREATE TEMP VIEW entries AS
        FROM (SELECT *, {name} AS member FROM unbanded_entries)
        JOIN heat_members USING (cluster, member) ASOF JOIN heat_steps ON time_ms >= step_ms""")
    by_band: dict[int, dict[int, Row]] = defaultdict(dict)
    for row in entries.sums(["band", "step_ms"]):
        by_band[row.pop("band")][row.pop("step_ms")] = row
    several_clusters = len({row["cluster"] for row in everyone}) > 1
    bands = []
    for band, steps in sorted(by_band.items()):
        inside = members[band * size :][:size]
        cells = {
            start_ms: entries.figures(row)
            for start_ms, row in steps.items()
            if row["capacity_s"] or row["unknown_s"]
        }
        bands.append(
            Band(
                first=inside[0]["member"],
                last=inside[-1]["member"],
                offset=shown.start + band * size,
                count=len(inside),
                cluster=inside[0]["cluster"] if several_clusters and len(inside) == 1 else None,
                total=entries.figures(_added(list(steps.values()))),
                cells=[cells.get(start_ms) for start_ms in starts_ms],
            )
        )
    edges = [from_ms(edge_ms) for edge_ms in (*starts_ms, entries.window.end_ms)]
    return Heat(edges, str(entries.book.zone), bands, len(everyone))


def _added(rows: list[Row]) -> Row:
    """Cheaper than another pass over the ledger. One unknown cost makes their sum unknown."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return {name: None if None in values else sum(values) for name, values in columns.items()}


def _natural(text: str) -> str:
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), text)
