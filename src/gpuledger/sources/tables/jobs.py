"""The jobs table, whose rows may lack ids, or may each hold one node or GPU of a job."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.parsing.arrays import to_mask, with_column
from gpuledger.parsing.cells import (
    numbers,
    required_text,
    seconds,
    text,
    times,
    to_arrow_ms,
    whole_ids,
)
from gpuledger.parsing.table import Rows, Table
from gpuledger.records.batch import Batch, conformed
from gpuledger.records.hostlist import expand_ranges
from gpuledger.records.schemas import AVERAGE, PLACEMENT
from gpuledger.records.times import DAY_MS, DUSK_MS
from gpuledger.sources.host_lists import host_lists, lists
from gpuledger.sources.tables.nodes import gpu_counts, host_resources
from gpuledger.sources.utilization_scale import to_percent
from gpuledger.sources.zones import check_zone

# Not the cluster, which --cluster may set. ledger/resolve/unnamed_jobs.sql compares the same ones.
_FACTS = (
    *("submit_ms", "requested_gpus", "user", "team", "project", "queue", "name"),
    *("start_ms", "nodes", "placement", "gpu_ids", "end_ms", "duration_s"),
)

_Attempt = dict[str, Any]

_HELD = ("gpus", "nodes", "placement", "gpu_ids")

MAX_JOB_MS = 5 * 365.25 * DAY_MS

_TEXTS = ("cluster", "user", "team", "project", "queue", "qos", "name", "comment", "gpu_model")
_LIVE = pa.array(["RUNNING", "PENDING", "SUSPENDED", "QUEUED"])
_OVER = pa.array(
    [
        *("COMPLETED", "SUCCEEDED", "FINISHED", "DONE", "FAILED", "CANCELLED", "CANCELED"),
        *("KILLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "OUT_OF_MEMORY"),
    ]
)


def read_jobs(table: Table) -> Iterator[Batch]:
    parts, means, policies, named = [], [], set(), False
    for rows in table.rows():
        named |= "job_id" in rows
        parts.append(_attempts(rows))
        means.append(_mean_utilization(rows)[rows.good])
        if "policy" in rows and "wait_s" in rows:
            policies |= set(text(rows, "policy").dictionary.to_pylist()) - {None, ""}
    if len(policies) > 1:
        raise table.file.error(
            f"these are the same jobs under {len(policies)} policies "
            f"({', '.join(sorted(policies)[:5])}), which cannot be added up",
            "Keep the rows of one `policy`, or run `gpuledger replay` with one --policy.",
        )
    if not parts:
        return
    attempts = _with_means(pa.concat_tables(parts), np.concatenate(means), table)
    if named:
        attempts = _join_parts(attempts, table)
    else:
        attempts = _with_ids(attempts)
        table.note("no_job_ids", "it has no `job_id`, so each row was read as a job of its own.")
    yield Batch("attempts", _with_positions(attempts))


def _with_ids(attempts: pa.Table) -> pa.Table:
    """Names each row by what it says, so that a job has one id in every export that has it.

    Equal rows are so many jobs. A job that is not over is `row-DIGEST-N`: it gives way once N
    such jobs are known to have gone further, and so N counts those of this table too.
    """
    columns = [attempts[name].to_pylist() for name in _FACTS]
    rows = [tuple(map(str, row)) for row in zip(*columns, strict=True)]
    finished = attempts["finished"].to_pylist()
    started = attempts["start_ms"].is_valid().to_pylist()
    submission, run = _FACTS.index("start_ms"), _FACTS.index("end_ms")
    counts: Counter[tuple[str, ...]] = Counter()
    ids = [""] * len(rows)
    for n in sorted(range(len(rows)), key=lambda n: (not finished[n], not started[n])):
        stages = rows[n][:submission], rows[n][:run], rows[n]
        known = stages[: 3 if finished[n] else 2 if started[n] else 1]
        counts.update(known)
        digest = hashlib.blake2b(repr(known[-1]).encode(), digest_size=8).hexdigest()
        number = counts[known[-1]]
        ids[n] = f"row-{digest}" if finished[n] and number == 1 else f"row-{digest}-{number}"
    return with_column(attempts, "job_id", pa.array(ids, pa.string()))


def _join_parts(attempts: pa.Table, table: Table) -> pa.Table:
    """Joins rows that are plainly one for each node or GPU, and tells of unclear overlaps.

    Those that start or end at different times stay apart, and the ledger counts each.
    """
    suspect = _of_overlapping_jobs(attempts)
    if not suspect.any():
        return attempts
    runs: defaultdict[tuple[Any, ...], dict[str, _Attempt]] = defaultdict(dict)
    repeated = []
    for row in attempts.filter(suspect).to_pylist():
        run = (row["cluster"], row["job_id"], row["start_ms"], row["end_ms"])
        if runs[run].setdefault(repr(row), row) is not row:
            repeated.append(row["job_id"])
    _note_repeats(repeated, table)
    joined = [row for parts in runs.values() for row in _joined(list(parts.values()))]
    rejoined = pa.Table.from_pylist(joined, schema=attempts.schema)
    overlapping = defaultdict(list)
    for row in rejoined.filter(_of_overlapping_jobs(rejoined)).to_pylist():
        overlapping[row["cluster"], row["job_id"]].append(row)
    if unclear := [job_id for (_, job_id), rows in overlapping.items() if _are_unclear(rows)]:
        table.note(
            "overlapping_rows",
            f"rows of one job_id overlap in time, hold different amounts, and may be on the same "
            f"GPUs ({len(unclear):,} in all, such as {unclear[0]!r}), so they were read as repeats "
            "of one attempt. If each has GPUs of its own, give `nodes` and `gpu_indices`.",
        )
    return pa.concat_tables([attempts.filter(~suspect), rejoined])


def _note_repeats(job_ids: list[str], table: Table) -> None:
    """What tells such rows apart may stand in a column that was not understood."""
    found = table.resolve(table.container.headers)
    read = {header for column, header in found.items() if column != "device"}
    unread = [header for header in table.container.headers if header and header not in read]
    if job_ids and unread:
        table.note(
            "repeated_rows",
            f"rows of one job_id agree in all that is read ({len(job_ids):,} in all, such as "
            f"{job_ids[0]!r}), so each counts once. If a column such as "
            f"{' or '.join(map(repr, unread[:3]))} puts them on different GPUs, name it "
            "`gpu_indices` or `nodes`.",
        )


def _of_overlapping_jobs(attempts: pa.Table) -> np.ndarray:
    """Marks the started rows of every job in which two of them overlap."""
    cluster, job_id = (
        pc.dictionary_encode(attempts[name].combine_chunks().fill_null("")).indices.to_numpy()
        for name in ("cluster", "job_id")
    )
    job = cluster.astype(np.int64) * len(attempts) + job_id
    start = attempts["start_ms"].fill_null(DUSK_MS).to_numpy()
    end = attempts["end_ms"].fill_null(DUSK_MS).to_numpy()
    order = np.lexsort((end, start, job))
    this, then = order[:-1], order[1:]
    overlap = (job[this] == job[then]) & (start[then] < end[this])
    return np.asarray(np.isin(job, job[this][overlap]) & (start < DUSK_MS))


def _gpus_by_node(row: _Attempt) -> dict[str | None, set[str]]:
    """An empty set: any GPU of that node. Under None are those on no known node."""
    if row["placement"]:
        return {place["node"]: set(place["indices"] or ()) for place in row["placement"]}
    return {node: set(row["gpu_ids"] or ()) for node in row["nodes"] or [None]}


def _are_apart(parts: list[_Attempt]) -> bool:
    """Whether no two of them can hold the same GPU."""
    taken: dict[str | None, set[str]] = {}
    for part in parts:
        for node, gpus in _gpus_by_node(part).items():
            if node in taken and (not gpus or not taken[node] or gpus & taken[node]):
                return False
            taken.setdefault(node, set()).update(gpus)
    return None not in taken or len(taken) == 1


def _are_unclear(rows: list[_Attempt]) -> bool:
    """Whether rows that run at once may hold the same GPU, without being plain repeats."""
    running: dict[str, _Attempt] = {}
    rows = sorted(rows, key=itemgetter("start_ms"))
    for start_ms, starting in groupby(rows, itemgetter("start_ms")):
        running = {k: r for k, r in running.items() if (r["end_ms"] or DUSK_MS) > start_ms}
        running |= {repr([row[key] for key in _HELD]): row for row in starting}
        if not _are_apart(list(running.values())):
            return True
    return False


def _joined(parts: list[_Attempt]) -> list[_Attempt]:
    """Rows with one start and end as one, if they hold different GPUs for the same owner."""
    if len(parts) == 1 or not _are_apart(parts):
        return parts
    if any(len({part[key] for part in parts}) > 1 for key in ("user", "team", "project")):
        return parts
    by_node: dict[str, _Attempt] = {}
    for part in parts:
        for place in part["placement"] or [
            {"node": node, "gpus": part["gpus"] / len(part["nodes"]), "indices": None}
            for node in part["nodes"] or ()
        ]:
            known = by_node.setdefault(place["node"], place | {"gpus": 0, "indices": None})
            known["gpus"] += place["gpus"]
            known["indices"] = [*(known["indices"] or ()), *(place["indices"] or ())] or None
    gpus = sum(part["gpus"] for part in parts)
    held = {
        "nodes": list(by_node) or None,
        "placement": list(by_node.values()) or None,
        "gpu_ids": [name for part in parts for name in part["gpu_ids"] or ()] or None,
        "averages": _joined_mean(parts),
    }
    return [parts[0] | held | {"gpus": gpus, "requested_gpus": gpus}]


def _joined_mean(parts: list[_Attempt]) -> list[_Attempt] | None:
    """Unknown unless each part has one."""
    gpus = sum(part["gpus"] for part in parts)
    if not gpus or not all(part["averages"] for part in parts):
        return None
    busy_gpus = sum(part["gpus"] * part["averages"][0]["utilization"] for part in parts)
    return [{"utilization": busy_gpus / gpus}]


def _mean_utilization(rows: Rows) -> np.ndarray:
    if "utilization" not in rows:
        return np.full(len(rows), np.nan)
    full = rows.table.file.options.utilization_scale or 100
    means, unreadable = numbers(rows, "utilization", percent=full)
    unsound = unreadable | (means < 0) | (means > full)
    fault = f"is not a mean from 0 to {full:g}; such cells were left unknown."
    rows.note(unsound, "utilization", fault, "unreadable_metric")
    return np.where(unsound, np.nan, means)


def _with_means(attempts: pa.Table, means: np.ndarray, table: Table) -> pa.Table:
    """A row's mean is of all its GPUs, so its average names neither a node nor a GPU."""
    means, notice = to_percent(means, table.file.options, table.file.path.name)
    if notice:
        table.notices[notice.code] = notice
    if not (known := ~np.isnan(means)).any():
        return attempts
    averages = pa.array(({"utilization": mean} for mean in means[known]), AVERAGE)
    offsets = pa.array(np.append([0], np.cumsum(known)), pa.int32())
    column = pa.ListArray.from_arrays(offsets, averages, mask=pa.array(~known))
    return with_column(attempts, "averages", column)


def _with_positions(attempts: pa.Table) -> pa.Table:
    """Counted only among jobs submitted together, so that overlapping exports agree."""
    submit_ms = pc.coalesce(attempts["submit_ms"], attempts["start_ms"]).to_numpy()
    order = np.argsort(submit_ms, kind="stable")
    positions = np.empty(len(order), np.int32)
    positions[order] = np.arange(len(order)) - np.searchsorted(submit_ms[order], submit_ms[order])
    return with_column(attempts, "file_position", pa.array(positions))


def _attempts(rows: Rows) -> pa.Table:
    columns = {name: text(rows, name) for name in _TEXTS if name in rows}
    if "job_id" in rows.table.resolve([*rows.table.container.headers, *rows.headers.values()]):
        columns["job_id"] = required_text(rows, "job_id", whole_ids)
    gpus = gpu_counts(rows)
    if "gpu_milli" in rows:  # thousandths of each GPU
        milli, unreadable = numbers(rows, "gpu_milli")
        rows.reject(unreadable | (milli < 0) | (milli > 1000), "gpu_milli", "is not from 0 to 1000")
        gpus = np.where(np.isnan(milli) | ~rows.good, gpus, gpus * np.clip(milli, 0, 1000) / 1000)
    state = text(rows, "state", _one_word)
    columns |= _timing(rows, state.dictionary_decode())
    held = to_mask(pc.or_(columns["start_ms"].is_valid(), columns["duration_s"].is_valid()))
    nodes = host_lists(rows, "nodes")
    limit_s, unreadable = seconds(rows, "time_limit_s")
    rows.note(unreadable, "time_limit_s", "is not seconds, and was left unknown.", "time_limit")
    columns |= {
        "source": pa.repeat("table", len(rows)),
        "state": state,
        "kind": text(rows, "kind", pc.utf8_lower),
        "gpus": np.where(held, gpus, 0),
        "requested_gpus": gpus,
        "time_limit_s": pa.array(limit_s, mask=~(limit_s > 0)),
        "nodes": nodes,
        "labels": _labels_of(rows),
    }
    if "gpu_indices" in rows:
        columns["placement"] = _placement(rows, nodes, gpus, held)
        columns["gpu_ids"] = _gpu_ids(rows, "gpu_indices", gpus, columns["placement"])
    elif "device" in rows:
        columns["gpu_ids"] = _gpu_ids(rows, "device", gpus, pa.nulls(len(rows)))
    return conformed("attempts", rows.keep_good(columns | host_resources(rows)))


def _one_word(states: pa.Array) -> pa.Array:
    return pc.replace_substring(
        pc.replace_substring_regex(pc.utf8_upper(states), " BY .*", ""), " ", "_"
    )


def _labels_of(rows: Rows) -> pa.Array:
    """Records have no column for a namespace, or an account beside a team, so those are labels."""
    labels = lists(rows, "labels", _labels, "key=value pairs")
    for key in filter(rows.__contains__, ("account", "namespace")):
        pairs = zip(labels.to_pylist(), text(rows, key).to_pylist(), strict=True)
        added = [[f"{key}={value}", *(own or ())] if value else own for own, value in pairs]
        labels = pa.array(added, labels.type)
    return labels


def _labels(cell: str) -> list[str]:
    return [re.sub(r"\s*=\s*", "=", p.strip()) for p in re.split("[,;]", cell) if p.strip()]


def _submit_and_start_ms(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The wait gives whichever of the two the table lacks."""
    submit_ms = times(rows, "submit").ms
    start_ms = times(rows, "start").after(submit_ms)
    if "wait_s" not in rows or ("submit" in rows and "start" in rows):
        return submit_ms, start_ms
    wait_s, unreadable = seconds(rows, "wait_s")
    unsound = unreadable | (wait_s * 1000 > MAX_JOB_MS)
    # Traces write -1 for a job that never started.
    wait_ms = np.rint(np.where(unsound | (wait_s < 0), np.nan, wait_s) * 1000)
    if "start" in rows:
        return np.where(wait_ms <= start_ms, start_ms - wait_ms, np.nan), start_ms
    rows.reject(unsound, "wait_s", "is not a length in seconds, of at most 5 years")
    return submit_ms, submit_ms + wait_ms


def _timing(rows: Rows, state: pa.Array) -> dict[str, pa.Array]:
    submit_ms, start_ms = _submit_and_start_ms(rows)
    end_ms = times(rows, "end").after(np.where(np.isnan(start_ms), submit_ms, start_ms))
    duration_s, unreadable = seconds(rows, "duration")
    if "start" in rows and rows.table.file.used_timezone:
        check_zone(rows.table.file, start_ms / 1000, end_ms / 1000, duration_s)
    started, ended = ~np.isnan(start_ms), ~np.isnan(end_ms)
    rows.reject(~ended & (unreadable | (duration_s < 0)), "duration", "is not a length in seconds")
    duration_s = np.clip(duration_s, 0, MAX_JOB_MS)
    rows.reject(
        ~started & np.isnan(submit_ms), "start" if "start" in rows else "submit", "is blank"
    )
    live, over = to_mask(pc.is_in(state, _LIVE)), to_mask(pc.is_in(state, _OVER))

    # Where others have a start, a blank one with no length is a job that never ran.
    has_starts = "start" in rows or "wait_s" in rows
    replayed = ~started & (duration_s > 0 if has_starts else duration_s >= 0)
    replayed &= ~ended | (not has_starts)
    end_ms = np.where(ended, end_ms, start_ms + np.rint(duration_s * 1000))
    end_ms = np.where(replayed, np.nan, end_ms)
    rows.reject(end_ms < start_ms, "end", "is before the start")
    rows.reject(~started & (end_ms < submit_ms), "end", "is before the submit time")
    too_long = (end_ms - start_ms > MAX_JOB_MS) | (replayed & (duration_s * 1000 > MAX_JOB_MS))
    rows.reject(too_long & ended, "end", "is over 5 years after the start")
    rows.reject(too_long, "duration", "is over 5 years")
    # With no end these would run, or wait, for as long as the data goes on.
    endless = over & np.isnan(end_ms) & ~replayed
    rows.reject(endless & started, "state", "says that the job is over, but it has no end")
    end_ms = np.where(endless, submit_ms, end_ms)
    return {
        "submit_ms": to_arrow_ms(submit_ms),
        "start_ms": to_arrow_ms(start_ms),
        "end_ms": to_arrow_ms(end_ms),
        "duration_s": pa.array(duration_s, mask=~replayed),
        "finished": pa.array(replayed | (~np.isnan(end_ms) & ~live)),
    }


def _indices(cell: str) -> list[str]:
    ranges = re.sub(r"(?<=[0-9])[; ]+(?=[0-9])", ",", cell.strip("[]")).removesuffix(".0")
    try:
        return list(dict.fromkeys(str(int(n)) for n in expand_ranges(ranges))) if ranges else []
    except ValueError:
        return []  # the job's hours do not depend on its indices


def _names(cell: str) -> list[str]:
    cell = re.sub(r"(?i)^(cuda|gpu|nvidia)[: ]?(?=[0-9]+$)", "", cell)
    return _indices(cell) or list(dict.fromkeys(re.findall(r"(?:GPU|MIG)-[\w/-]+", cell)))


def _gpu_ids(rows: Rows, column: str, gpus: np.ndarray, placement: pa.Array) -> pa.Array:
    """What tells a row's GPUs from its job's others, where it is no index on a known node."""
    names = lists(rows, column, _names, "a list of GPUs")
    whole = pc.list_value_length(names).fill_null(0).to_numpy() == np.ceil(gpus - 1e-9)
    return pc.if_else(whole & to_mask(placement.is_null()), names, None)


def _placement(rows: Rows, nodes: pa.Array, gpus: np.ndarray, held: np.ndarray) -> pa.Array:
    """The same indices on each of the job's nodes."""
    indices = lists(rows, "gpu_indices", _indices, "a list of ranges such as 0-3,6")
    node_count, index_count = (
        pc.list_value_length(column).fill_null(0).to_numpy() for column in (nodes, indices)
    )
    per_node = gpus / np.maximum(node_count, 1)
    cells = text(rows, "gpu_indices").dictionary_decode()
    given = to_mask(pc.invert(pc.match_substring_regex(cells, "(GPU|MIG)-"))) & (gpus > 0)
    fault = "is not a list of ranges such as 0-3,6, so the indices of such jobs were not used."
    rows.note(held & given & (index_count == 0), "gpu_indices", fault, "gpu_indices_unreadable")
    stated = held & (node_count > 0) & (index_count > 0)
    placed = stated & (np.ceil(per_node - 1e-9) == index_count)
    fault = "on each node does not add up to `gpus`, so the indices of such jobs were not used."
    rows.note(stated & ~placed, "gpu_indices", fault, "gpu_indices")
    counts = node_count * placed
    job = np.repeat(np.arange(len(rows)), counts)
    entries = pa.StructArray.from_arrays(
        [nodes.filter(placed).flatten(), pa.array(per_node[job]), indices.take(job)],
        fields=list(PLACEMENT),
    )
    offsets = pa.array(np.append([0], np.cumsum(counts)), pa.int32())
    return pa.ListArray.from_arrays(offsets, entries, mask=pa.array(~placed))
