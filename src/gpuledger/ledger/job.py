"""One job: its attempts, its ledger, and each of its GPUs."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime

from gpuledger.errors import InputError
from gpuledger.ledger import data_issues, pricing, warnings
from gpuledger.ledger.book import Book, Hours
from gpuledger.ledger.engine.measures import MEASURES, SUMS
from gpuledger.ledger.engine.run import ROLLUP_COLUMNS, run_engine
from gpuledger.ledger.job_gpus import gpu_rows
from gpuledger.ledger.question import Question
from gpuledger.ledger.results import Attempt, GpuUse, JobReport, JobSummary, Size
from gpuledger.ledger.selection import Row, Selection
from gpuledger.ledger.training.runs import training_runs
from gpuledger.ledger.training.warnings import of_logged_jobs, of_unmatched_logs
from gpuledger.ledger.warnings import next_steps
from gpuledger.records.caveats import CAPACITY, without
from gpuledger.records.times import DAWN_MS, DAY_MS, DUSK_MS, Window, from_ms

TIMELINE_STEPS = 60

_MATCHES = """
    SELECT job_key, any_value(cluster) AS cluster, any_value(job_id) AS job_id,
        min(coalesce(start_ms, submit_ms)) AS first_ms, max(coalesce(end_ms, dusk_ms())) AS end_ms,
        bool_or(job_id = $id OR is_task) AS exact, bool_or(is_task) AS is_task,
        any_value("user") AS "user"
    FROM (SELECT *, coalesce(starts_with(job_id, $of_array), false) AS is_task FROM {attempts})
    WHERE ($id IN (job_id, raw_id, alias) OR is_task)
        AND coalesce(start_ms, submit_ms, dawn_ms()) < $end
        AND coalesce(end_ms, dusk_ms()) >= $start
        AND (len($clusters::VARCHAR[]) = 0 OR list_contains($clusters::VARCHAR[], cluster))
        AND (len($users::VARCHAR[]) = 0
            OR list_contains($users::VARCHAR[], coalesce("user", 'unknown')))
    GROUP BY job_key QUALIFY exact = bool_or(exact) OVER () ORDER BY first_ms DESC, job_key"""
REUSED_AFTER_MS = 30 * DAY_MS
_PARTS = """
    SELECT DISTINCT job_id FROM owners
    WHERE job_id <> $id AND (starts_with(job_id, $id || '_') OR starts_with(job_id, $id || '+'))
    ORDER BY length(job_id), job_id LIMIT 6"""
_SIZES = """
    WITH pods AS (
        SELECT gang_id, gpus, start_ms, end_ms, max(coalesce(end_ms, dusk_ms())) OVER one AS last_ms
        FROM holders WHERE job_key = ? AND gang_id IS NOT NULL AND start_ms IS NOT NULL
        WINDOW one AS (PARTITION BY gang_id) QUALIFY count(*) OVER one > 1
    )
    SELECT gang_id, time_ms, (sum(sum(sign)) OVER so_far)::INT AS pods,
        if(sum(sum(sign * (gpus IS NULL)::INT)) OVER so_far = 0,
            round(sum(sum(sign * gpus)) OVER so_far, 6), NULL) AS gpus
    FROM (SELECT *, unnest([start_ms, end_ms]) AS time_ms, unnest([1, -1]) AS sign FROM pods)
    WHERE time_ms < last_ms GROUP BY gang_id, time_ms HAVING sum(sign) <> 0 OR sum(sign * gpus) <> 0
    WINDOW so_far AS (PARTITION BY gang_id ORDER BY time_ms) ORDER BY time_ms"""
_FACTS = ("job_id", "name", "user", "team", "queue", "kind", "state")


@dataclass(frozen=True)
class Match:
    """One of the jobs that have had an id."""

    job_key: int
    cluster: str
    job_id: str
    first_ms: int | None  # its start, or its submission if it has none
    end_ms: int  # DUSK_MS where no record ends it
    exact: bool  # the id is its own, and not an alias or the scheduler's raw id
    task_keys: tuple[int, ...] = ()  # of an array's tasks; `job_key` is then the latest one's

    @property
    def job_keys(self) -> tuple[int, ...]:
        return self.task_keys or (self.job_key,)


def jobs_of_id(
    book: Book, job_id: str, question: Question, attempts: str = "owners"
) -> list[Match]:
    """Those in the question's window, clusters and users, the latest first. An array is one."""
    values = {
        "id": job_id,
        "of_array": f"{job_id}_" if job_id.isdecimal() else None,
        "start": DAWN_MS if question.start_ms is None else question.start_ms,
        "end": DUSK_MS if question.end_ms is None else question.end_ms,
        "clusters": book.names.wanted("cluster", question.where.get("cluster", [])),
        "users": book.names.wanted("user", question.where.get("user", [])),
    }
    matches, arrays = [], defaultdict[object, list[list[Match]]](list)
    for row in book.db.rows(_MATCHES.format(attempts=attempts), values):
        is_task, of_owner = row.pop("is_task"), arrays[row["cluster"], row.pop("user")]
        match = Match(**row)
        if not is_task:
            matches.append(match)
        elif of_owner and (of_owner[-1][-1].first_ms or 0) - match.end_ms <= REUSED_AFTER_MS:
            of_owner[-1].append(match)
        else:
            of_owner.append([match])
    matches += [_whole(job_id, tasks) for of_owner in arrays.values() for tasks in of_owner]
    return sorted(matches, key=lambda match: -(match.first_ms or DAWN_MS))


def _whole(job_id: str, tasks: list[Match]) -> Match:
    """An array, from its tasks, the latest first."""
    keys, end_ms = tuple(task.job_key for task in tasks), max(task.end_ms for task in tasks)
    return Match(keys[0], tasks[0].cluster, job_id, tasks[-1].first_ms, end_ms, True, keys)


def make_job_report(book: Book, job_id: str, question: Question) -> JobReport:
    return job_and_entries(book, job_id, question)[0]


def job_and_entries(book: Book, job_id: str, question: Question) -> tuple[JobReport, Selection]:
    db = book.db
    match, texts = _find(book, job_id, question)
    job_key, own_rows = match.job_key, f"job_key IN ({', '.join(map(str, match.job_keys))})"
    attempts = db.rows(
        f"""FROM whole_attempts WHERE {own_rows}
        ORDER BY coalesce(start_ms, gang.admitted_ms) NULLS LAST, submit_ms, holder"""
    )
    window, sizes = _window(book, own_rows, question), _sizes(book, job_key)
    steps_ms = book.timeline_starts(window, TIMELINE_STEPS)
    own = book.branch()
    hours = _load(own, own_rows, window, [*steps_ms, *pricing.row_cuts_ms(book, window)])
    entries = Selection(own, hours, window, question.where, one_job=True)
    (total,) = entries.sums()
    total["unknown_s"] += any(attempt["runaway"] for attempt in attempts)
    (job,) = summarise_jobs(entries, [total | {"job_key": job_key}])
    tasks = summarise_jobs(entries, entries.sums(["job_key"])) if match.task_keys else []
    if match.task_keys:
        most_gpus = max((task.gpus for task in tasks if task.gpus is not None), default=None)
        job = replace(job, job_id=job_id, state=_state_of_array(attempts), gpus=most_gpus)
    gpus = _gpus(entries)
    texts += [*data_issues.of_entries(entries, job.job_id), *warnings.of_sums(entries, total)]
    run = next((run for run in training_runs(entries) if run.job_key == job_key), None)
    texts += [*of_logged_jobs(entries), *(() if run else of_unmatched_logs(book, window))]
    run = None if match.task_keys else run
    if (
        job.state == "COMPLETED"
        and not match.task_keys
        and (failed := attempts[-1]["failed_steps"])
    ):
        texts.append(f"The job is COMPLETED, but {failed} of its steps failed or were killed.")
    steps = [] if job.figures.gpu_hours["allocated"] == 0 else next_steps(entries, total)
    report = JobReport(
        job=job,
        timezone=str(book.zone),
        currency=book.config.currency,
        attempts=[
            Attempt(
                submit=_time(row["submit_ms"]),
                start=_time(row["start_ms"]),
                end=None if row["runaway"] else _time(row["end_ms"]),
                state=row["state"],
                gpus=row["gpus"],
                nodes=row["nodes"] or [],
                requested_gpus=row["requested_gpus"],
                wait_reason=row["wait_reason"],
                admitted=_time(row["gang"] and row["gang"]["admitted_ms"]),
                pods=row["gang"]["pods"] if row["gang"] else None,
                sizes=sizes.get(row["holder"], []),
            )
            for row in attempts
        ],
        gpus=gpus,
        timeline=entries.timeline(steps_ms) if window.start_ms < window.end_ms else [],
        next_steps=[step for step in steps if step.line != "capacity"],
        warnings=without(CAPACITY, [*texts, *warnings.of_sources(book, window)]),
        training=run,
        job_keys=match.job_keys,
        is_array=bool(match.task_keys),
        tasks=tasks,
    )
    return report, entries


def _state_of_array(attempts: list[Row]) -> str | None:
    """RUNNING or PENDING while any task is, and COMPLETED only if all are."""
    states = list({row["job_id"]: row["state"] for row in attempts}.values())
    ranks = {"RUNNING": 0, "PENDING": 1, "COMPLETED": 3}
    state: str | None = min(states, key=lambda state: ranks.get(state, 2))
    return state


def summarise_jobs(entries: Selection, sums: list[Row]) -> list[JobSummary]:
    """A job's facts are those of its latest attempt."""
    rows = entries.db.rows(
        """FROM whole_attempts WHERE job_key IN (SELECT unnest(?::BIGINT[]))
        ORDER BY coalesce(start_ms, submit_ms) NULLS FIRST, holder""",
        [[row["job_key"] for row in sums]],
    )
    latest: dict[int, Row] = {r["job_key"]: r | {"job_id": r["job_id"] or "unknown"} for r in rows}
    ran = {row["job_key"]: row for row in rows if row["start_ms"] is not None}
    return [
        JobSummary(
            cluster=latest[row["job_key"]]["cluster"] or None,
            gpus=(latest | ran)[row["job_key"]]["gpus"],
            figures=entries.figures(row),
            **{name: latest[row["job_key"]][name] for name in _FACTS},
        )
        for row in sums
    ]


def _load(book: Book, own_rows: str, window: Window, cuts_ms: list[int]) -> Hours:
    """Make the view `hours` of one job: GPU by GPU, but node by node where samples have expired."""
    db, gone = book.db, book.expired.inside(window)
    places = db.rows(
        f"""SELECT DISTINCT node_id FROM (
            SELECT node_id, holder FROM holdings
            UNION ALL SELECT node_id, stable_id([cluster, label]) FROM label_spans)
        JOIN node_names USING (node_id) JOIN owners USING (holder) WHERE {own_rows}"""
    )
    own = f"holder IN (SELECT holder FROM owners WHERE {own_rows})"
    db.run(f"""CREATE OR REPLACE TEMP TABLE job_rows (
        {ROLLUP_COLUMNS}, gpu VARCHAR, peak_memory_mib DOUBLE)""")
    for span in book.expired.outside(window):
        nodes = {row["node_id"] for row in places}
        db.view("gpu_rows", run_engine(db, book.store, book.config, span, cuts_ms, nodes))
        db.run(f"INSERT INTO job_rows BY NAME FROM gpu_rows WHERE {own}")
    # The job's first frozen row may begin before the job does.
    frozen = [Window(book.expired.row_start_ms(gone.start_ms), gone.end_ms)] if gone else []
    rows = " UNION ALL BY NAME ".join(filter(None, ["FROM job_rows", book.stored_hours(frozen)]))
    sums = ", ".join(f"coalesce({name}, 0) AS {name}" for name in (*SUMS, *MEASURES))
    columns = f"* REPLACE ({sums}, greatest(time_ms, {window.start_ms}) AS time_ms)"
    hours = Hours(db.arrow(f"SELECT {columns} FROM ({rows}) WHERE {own}"))
    hours.view(db)
    return hours


def _find(book: Book, job_id: str, question: Question) -> tuple[Match, list[str]]:
    matches = jobs_of_id(book, job_id, question)
    # A task that still waits is recorded only in its array's range, such as 100_[4-99].
    whole = job_id if matches else re.sub(r"[_+][0-9]+$", "", job_id)
    parts = ", ".join(row["job_id"] for row in book.db.rows(_PARTS, {"id": whole}))
    if not matches:
        cure = f"Name one of the parts of {whole}, such as {parts}."
        cure += f" {whole} itself shows them all." * ("_" in parts)
        cure = cure if parts else "Check the id. `gpuledger report --by job` lists the jobs."
        raise InputError(f"there is no job {job_id!r} in these records", cure)
    if len(clusters := sorted({match.cluster for match in matches})) > 1:
        raise InputError(
            f"there is a job {job_id!r} on each of {', '.join(clusters)}",
            "Choose one with --where cluster=NAME.",
        )
    is_part = parts and not matches[0].task_keys
    texts = [f"This is one part of job {job_id}, which has {parts}."] if is_part else []
    if len(matches) > 1:
        texts.append(
            f"{len(matches)} jobs have had the id {job_id}. This is the latest; --end picks an "
            "earlier one."
        )
    return matches[0], texts


def _window(book: Book, own_rows: str, question: Question) -> Window:
    """The job's time within the window asked for; empty for a job that held nothing in it."""
    extent = book.extent or Window(0, 0)
    (row,) = book.db.rows(
        f"""SELECT
            min(start_ms - if(inferred, (SELECT 3 * max(usual_ms) FROM lane_days), 0)) AS start_ms,
            max(coalesce(end_ms, ?)) AS end_ms
        FROM owners WHERE {own_rows} AND start_ms IS NOT NULL AND NOT runaway""",
        [extent.end_ms if question.end_ms is None else question.end_ms],
    )
    if row["start_ms"] is None:
        return Window(extent.end_ms, extent.end_ms)
    asked = Window(
        DAWN_MS if question.start_ms is None else question.start_ms,
        DUSK_MS if question.end_ms is None else question.end_ms,
    )
    asked = book.expired.snap(asked)
    start_ms, end_ms = max(row["start_ms"], asked.start_ms), min(row["end_ms"], asked.end_ms)
    return Window(start_ms, max(start_ms, end_ms))


def _sizes(book: Book, job_key: int) -> dict[int, list[Size]]:
    """By attempt, of those that are made of several pods."""
    sizes = defaultdict(list)
    for row in book.db.rows(_SIZES, [job_key]) if book.has_pods else ():
        sizes[row["gang_id"]].append(Size(from_ms(row["time_ms"]), row["pods"], row["gpus"]))
    return sizes


def _gpus(entries: Selection) -> list[GpuUse]:
    keys, table = ["node", "gpu", "gpu_model"], gpu_rows(entries)
    peaks = {
        (row["node"], row["gpu"]): row["peak"]
        for row in entries.db.rows(
            f"SELECT node, gpu, max(peak_memory_mib) AS peak FROM {table} GROUP BY ALL"
        )
    }
    rows = sorted(
        entries.sums(keys, rows=table),
        key=lambda row: natural_order(f"{row['node']} {row['gpu'] or '~'}"),
    )
    return [
        GpuUse(
            node=None if row["node"] == "unknown" else row["node"],
            gpu=row["gpu"],
            gpu_model=None if row["gpu_model"] == "unknown" else row["gpu_model"],
            figures=entries.figures(row),
            mean_power_w=row["energy_j"] / row["metered_s"] if row["metered_s"] > 1e-6 else None,
            peak_memory_mib=peaks[row["node"], row["gpu"]],
        )
        for row in rows
    ]


def natural_order(text: str) -> str:
    """A sort key by which n2 comes before n10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), text)


def _time(time_ms: int | None) -> datetime | None:
    return None if time_ms is None else from_ms(time_ms)
