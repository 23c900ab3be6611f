"""A saved table being read: which header is which column, and which rows are bad."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from gpuledger.errors import InputError, Notice
from gpuledger.parsing.files import BadRows, InputFile
from gpuledger.parsing.table_formats import (
    PADDING,
    Chunk,
    Container,
    Parquet,
    open_json_lines,
    possible_headers,
)

# In order of preference, where a table has several.
_SYNONYMS = {
    "job_id": "job slurm_job_id id",
    "gpus": "gpu_num num_gpu num_gpus n_gpus gpu_count gpu",
    "submit": "submit_time submitted submitted_at submitted_time submission_time creation_time",
    "start": "start_time started started_at scheduled_time",
    "end": "end_time ended ended_at finish_time finished_at deletion_time",
    "duration": "duration_s duration_seconds elapsed elapsed_s run_time runtime_s",
    "wait_s": "wait wait_time wait_seconds waiting_time queue_time queue_wait queue_delay",
    "cpus": "cpu_num num_cpus",
    "user": "user_name user_id",
    "team": "vc account",
    "queue": "partition",
    "name": "job_name",
    "state": "status pod_phase",
    "nodes": "node_list hosts node host hostname node_name",
    "gpu_indices": "gpu_ids gpu_index gpu_id gpu_uuids gpu_uuid",
    # It may as well be a model or a flag, so it only tells a job's rows apart.
    "device": "gpu gpu_idx gpu_no device_id device_index local_rank uuid",
    "gpu_model": "gpu_type gpu_name",
    "time": "timestamp unix_time datetime",
    "node": "node_name host hostname nodes node_list sn instance machine server "
    "kubernetes_node machine_id host_id",
    "gpu": "gpu_index gpu_id index",
    "uuid": "gpu_uuid",
    "utilization": "utilisation gpu_utilization utilization_gpu gpu_util gpu_util_pct "
    "utilization_pct util",
    "power_w": "power_draw_w",
    "memory_used_mib": "mem_used_mib",
    "temperature_c": "temp_c",
    "throttle_reasons": "clock_event_reasons",
}


@lru_cache(maxsize=4096)
def simplified(header: str) -> str:
    """In lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", header.lower())


@dataclass(frozen=True)
class Shape:
    """The columns of one kind of table, and the headers that they may have."""

    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    own_synonyms: Mapping[str, str]  # beside the common ones

    def resolve(self, headers: Iterable[str], renamed: Mapping[str, str]) -> dict[str, str]:
        """Our column -> the table's header for it. `renamed` is the user's own mapping."""
        ours = {simplified(header): simplified(column) for header, column in renamed.items()}
        spelled: dict[str, str] = {}
        for header in sorted(headers, key=lambda header: simplified(header) not in ours):
            name = simplified(header)
            spelled.setdefault(ours.get(name, name.removesuffix("utc")), header)
        found: dict[str, str] = {}
        for name, column in self._spellings:
            if name in spelled:
                found.setdefault(column, spelled[name])
        return found

    def missing(self, found: Mapping[str, str]) -> list[str]:
        """The required columns that are not among those found."""
        return [column for column in self.required if column not in found]

    @cached_property
    def _spellings(self) -> list[tuple[str, str]]:
        return [
            (name.replace("_", ""), column)
            for column in (*self.required, *self.optional)
            for names in (column, _SYNONYMS.get(column, ""), self.own_synonyms.get(column, ""))
            for name in names.split()
        ]


def containers(file: InputFile) -> Iterator[Container]:
    """Each way to read the file as a table. In CSV, any early line may be the header."""
    if file.is_parquet:
        yield Parquet(file)
    elif file.head.lstrip(PADDING + "[").startswith("{"):
        yield from filter(None, [open_json_lines(file)])
    else:
        yield from possible_headers(file)


@dataclass
class Table:
    """A file as a table of one shape, with what has been learnt of it so far."""

    file: InputFile
    container: Container
    shape: Shape
    bad: BadRows
    good_rows: int = 0
    notices: dict[str, Notice] = field(default_factory=dict)
    # Conventions that one cell proves, and that then settle the ambiguous ones.
    decimal_mark: str | None = None
    day_first: bool | None = None
    accented_names: set[str] = field(default_factory=set)

    def resolve(self, headers: list[str]) -> dict[str, str]:
        return self.shape.resolve(headers, self.file.options.columns)

    def require_columns(self) -> None:
        """Refuses a table that lacks a required column, or has one twice."""
        headers, line = self.container.headers, self.container.header_line
        found = self.resolve(headers)
        if missing := self.shape.missing(found):
            from difflib import get_close_matches

            spare = {h.lower(): h for h in headers if h and h not in found.values()}
            close = get_close_matches(missing[0], spare, n=1, cutoff=0.4)
            example = spare[close[0]] if close else "its header"
            raise self.file.error(
                f"this looks like a table of {self.shape.name}, but it has no column "
                + " or ".join(f"`{column}`" for column in missing),
                f"It needs {', '.join(self.shape.required)}. Add what is missing, or name it in "
                f"gpuledger.yaml: `columns: {{{example}: {missing[0]}}}`.",
                line,
            )
        for header in found.values():
            if list(map(simplified, headers)).count(simplified(header)) > 1:
                raise self.file.error(f"two columns are named {header!r}", "Rename one.", line)

    def rows(self) -> Iterator["Rows"]:
        def wanted(headers: list[str]) -> list[str]:
            return list(dict.fromkeys(self.resolve(headers).values()))

        for chunk in self.container.chunks(wanted, self.bad):
            if len(chunk.lines):
                rows = Rows(self, chunk)
                yield rows
                self.good_rows += int(np.count_nonzero(rows.good))

    def note(self, code: str, text: str) -> None:
        """Each kind of notice is given once for a file."""
        self.notices.setdefault(code, Notice(code, f"{self.file.path.name}: {text}"))

    def finish(self) -> Iterator[Notice]:
        """The notices on it. Raises InputError if every row was bad."""
        if not self.good_rows and not self.bad.count:
            self.note("empty_table", f"this table of {self.shape.name} has no rows.")
        yield from self.bad.finish(self.good_rows, "Correct or remove them.")
        yield from self.notices.values()


class Rows:
    """A chunk under our column names, and which of its rows are still good."""

    def __init__(self, table: Table, chunk: Chunk, headers: dict[str, str] | None = None) -> None:
        self.table, self.lines = table, chunk.lines
        self.headers = headers or table.resolve(list(chunk.cells))
        self._cells = {column: chunk.cells[header] for column, header in self.headers.items()}
        self.good = np.ones(len(chunk.lines), dtype=bool)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, column: str) -> bool:
        return column in self._cells

    def __getitem__(self, column: str) -> pa.Array:
        return self._cells[column] if column in self else pa.nulls(len(self), pa.float64())

    def reject(self, faulty: np.ndarray, column: str, fault: str) -> None:
        """Count as bad the rows where, for example, `end` "is before the start"."""
        if not faulty.any():
            return
        rows = np.flatnonzero(faulty & self.good)
        self.good[rows] = False
        for row in rows[:3]:
            self.table.bad.add(int(self.lines[row]), self.describe(row, column, fault))
        self.table.bad.count += len(rows[3:])

    def note(self, faulty: np.ndarray, column: str, fault: str, code: str) -> None:
        """Tells of the first such row that is still good, and keeps it."""
        if faulty.any() and (kept := faulty & self.good).any():
            row = int(kept.argmax())
            self.table.note(code, f"line {self.lines[row]}: {self.describe(row, column, fault)}")

    def error(self, row: int, column: str, fault: str, cure: str) -> InputError:
        return self.table.file.error(self.describe(row, column, fault), cure, int(self.lines[row]))

    def describe(self, row: int, column: str, fault: str) -> str:
        cell = self[column][int(row)]
        if pa.types.is_temporal(cell.type):
            return f"{column} {fault}"
        value = cell.as_py()
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        return (
            f"{column} {fault}" if value in (None, "") else f"{column} {str(value)[:60]!r} {fault}"
        )

    def keep_good(self, columns: dict[str, pa.Array]) -> pa.Table:
        rows = pa.table(columns)
        return rows if self.good.all() else rows.filter(self.good)
