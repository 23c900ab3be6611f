"""Columns whose cells are lists, such as of hosts. Their size is checked before they are made."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.errors import InputError
from gpuledger.parsing.arrays import to_mask
from gpuledger.parsing.cells import text
from gpuledger.parsing.limits import MAX_LISTED
from gpuledger.parsing.table import Rows
from gpuledger.records.hostlist import MAX_NAMES, TooManyNames, count_hosts, expand_hosts


def check_host_lists(cells: pa.Array, path: Path, most: int = MAX_LISTED) -> None:
    """Counts the names of a column's lists without making them."""
    cells = cells.cast(pa.string())
    lists, hosts = pc.value_counts(cells.filter(pc.match_substring(cells, "["))), 0
    for listed, uses in zip(*(field.to_pylist() for field in lists.flatten()), strict=True):
        with contextlib.suppress(ValueError):  # the reader tells of that row
            hosts += uses * count_hosts(listed)
    if hosts > most:
        cause = f"its host lists expand to over {most:,} names"
        raise InputError(cause, "Check their ranges, or split the file.", file=path)


def lists(rows: Rows, column: str, split: Callable[[str], Iterable[str]], what: str) -> pa.Array:
    """Each cell as a list of text. Rows for which `split` raises ValueError are bad."""
    cells = text(rows, column)
    uses = np.bincount(cells.indices.drop_null().to_numpy(), minlength=len(cells.dictionary))
    parsed: list[list[str] | None] = []
    faults: dict[str, list[int]] = {}
    listed = 0
    for index, value in enumerate(cells.dictionary.to_pylist()):
        try:
            items = list(split(value))
        except ValueError as error:
            items = []
            too_many = isinstance(error, TooManyNames)
            cause = f"expands to over {MAX_NAMES:,} names" if too_many else f"is not {what}"
            faults.setdefault(cause, []).append(index)
        parsed.append(items or None)
        listed += len(items) * max(1, int(uses[index]))
        if listed > MAX_LISTED:
            cause = f"the column {column} expands to over {MAX_LISTED:,} names"
            raise rows.table.file.error(cause, "Check its ranges, or split the file.")
    for cause, faulty in faults.items():
        rows.reject(to_mask(pc.is_in(cells.indices, pa.array(faulty))), column, cause)
    return pa.array(parsed, pa.list_(pa.string())).take(cells.indices)


def host_lists(rows: Rows, column: str) -> pa.Array:
    """Each cell as the hosts that it names; null for a blank."""

    def split(value: str) -> tuple[str, ...]:
        return () if value == "None assigned" else expand_hosts(value.replace(";", ","))

    check_host_lists(text(rows, column), rows.table.file.path)
    return lists(rows, column, split, "a host list such as gpu[01-04]")
