"""Problems in the records (the table `doubts`) in words, each with its size in a selection."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from gpuledger.ledger import keys
from gpuledger.ledger.book import Book
from gpuledger.ledger.selection import Row, Selection
from gpuledger.ledger.wording import listing, size
from gpuledger.records.caveats import Bearing, Caveat
from gpuledger.records.times import Window


@dataclass(frozen=True)
class _Issue:
    figure: str
    about: str  # the key of `entries` that its subjects are values of; or `record`, or `host`
    amount: str | None  # the seconds of those rows that are in doubt
    text: str
    brief: str | None = None


# Gravest first. A `record` is of a job that is not in the ledger.
# A text has `[one|several]` where its words depend on how many names there are.
_ISSUES = {
    "gpus_unknown": _Issue(
        "allocated",
        "job",
        None,
        "GPU accounting is off, so the allocation is unknown for job[|s] {names}. Add gres/gpu to "
        "AccountingStorageTRES in slurm.conf, or add `scontrol -d show job` output.",
    ),
    "gres_unknown": _Issue(
        "allocated",
        "job",
        None,
        "The allocation is unknown for jobs {names}: they held a GRES that looks like a GPU, and "
        "is not gres/gpu.",
    ),
    "pod_gpus_unknown": _Issue(
        "allocated",
        "job",
        None,
        "The allocation is unknown for jobs {names}: what their pods ask for cannot be counted in "
        "GPUs. Add their nodes with GPU Feature Discovery's labels, and any resource claims, or "
        "give those jobs as a jobs table.",
    ),
    "shards_unknown": _Issue(
        "allocated",
        "job",
        None,
        "The allocation is unknown for job[|s] {names}: [it|they] held GPU shards. Add "
        "`scontrol show node` output, which says how many shards make a GPU.",
    ),
    "no_jobs": _Issue(
        "allocated",
        "cluster",
        "capacity_s",
        "No job's run is recorded, so the allocation is unknown{size}. Add a sacct export or a "
        "jobs table with start times.",
    ),
    "runaway": _Issue(
        "allocated",
        "record",
        None,
        "Runaway records are not counted{size}: job[|s] {names} [is|are] still marked as "
        "running, far past [its|their] time limit. `sacctmgr show runawayjobs` closes [it|them].",
    ),
    "records_differ": _Issue(
        "allocated",
        "job",
        "allocated_s",
        "Finished records of job[|s] {names} disagree on [its|their] end, GPUs or owner{size}. "
        "The one that ends last is used, then the larger. Import the right record by itself.",
    ),
    "attempts_missing": _Issue(
        "allocated",
        "job",
        None,
        "Job[|s] {names} [was|were] restarted, and [its|their] earlier attempts are absent. "
        "Export with `sacct -D`, from far enough back.",
    ),
    "no_start": _Issue(
        "allocated",
        "record",
        None,
        "Job[|s] {names} [has|have] a duration but no start time, so [it is|they are] not in the "
        "ledger{size}.",
    ),
    "no_end": _Issue(
        "allocated",
        "job",
        "allocated_s",
        "Job[|s] {names} [has|have] no end time, and count[s|] as running to the end of the "
        "records{size}.",
    ),
    "ended_by_span": _Issue(
        "allocated",
        "job",
        "allocated_s",
        "Job[|s] {names} [has|have] no end time, and count[s|] as running until the records stop "
        "listing [it|them]{size}.",
    ),
    "host_unmatched": _Issue(
        "unmeasured",
        "host",
        None,
        "Telemetry of host[|s] {names} matches no job or node, and is left out. List "
        "[that node|those nodes], or map the name[|s] under `hosts:` in gpuledger.yaml.",
    ),
    "outage_unmatched": _Issue(
        "unavailable", "host", None, "Outages of {names} match no listed node, and are left out."
    ),
    "cluster_unclear": _Issue(
        "capacity",
        "node",
        "capacity_s",
        "Node[|s] {names} [is|are] in several clusters, and [its|their] listing names none{size}. "
        "Import it with --cluster.",
    ),
    "listings_differ": _Issue(
        "capacity",
        "node",
        "capacity_s",
        "Listings disagree on the GPUs of {names}{size}; the most is used. Give each its `from` "
        "date.",
    ),
    "model_differs": _Issue(
        "cost",
        "node",
        "capacity_s",
        "The driver on {names} reports another GPU model than [its|their] listing names{size}, "
        "and the driver's is used. Correct the listing.",
    ),
    "no_nodes": _Issue(
        "unmeasured",
        "job",
        "unmeasured_s",
        "Job[|s] {names} name[s|] no nodes, so no telemetry could be matched to [it|them]{size}.",
    ),
    "label_unrecorded": _Issue(
        "allocated",
        "label",
        "allocated_s",
        "Samples name jobs that no record shows: {names}. They count as holders where no recorded "
        "job could be on that GPU{size}. Export the jobs of all users for this window.",
    ),
    "one_sample": _Issue(
        "unmeasured",
        "host",
        None,
        "GPUs of {names} have one sample only, which stands for no length of time.",
    ),
    "profile_unknown": _Issue(
        "unmeasured",
        "host",
        None,
        "MIG instances on {names} have no known profile, and are unmeasured.",
    ),
    "host_mean_unused": _Issue(
        "unmeasured",
        "host",
        None,
        "The host means of {names} were not used: they need job records, one GPU count from a "
        "node listing, and no readings of single GPUs on that host.",
    ),
    "cards_shared": _Issue(
        "allocated",
        "node",
        "allocated_s",
        "Pods on {names} held more GPUs at once than telemetry shows there, so they are counted "
        "as time slices of those cards{size}. Run GPU Feature Discovery, whose labels settle it.",
    ),
    "slices_assumed": _Issue(
        "allocated",
        "node",
        "allocated_s",
        "On MIG node[|s] {names}, a GPU of no stated type is taken as an average slice{size}.",
    ),
    "holders_inferred": _Issue(
        "allocated",
        "node",
        None,
        "There are no job records, so holders are inferred from the samples' labels or, failing "
        "those, from memory in use.",
        "With no job records, holders are inferred from the samples",
    ),
    "host_guessed": _Issue(
        "capacity",
        "node",
        None,
        "Files that name no host are each taken as a node: {names}. --node names it.",
        "Each file that names no host is taken as a node",
    ),
    "gpus_unseen": _Issue(
        "idle",
        "node",
        "measured_s",
        "Telemetry shows fewer GPUs than are listed for {names}{size}. A job that may have held "
        "the others is unmeasured, unless the log was written inside it.",
    ),
    "capacity_telemetry": _Issue(
        "capacity",
        "node",
        "capacity_s",
        "No listing has node[|s] {names}, so [its|their] capacity is inferred from the GPUs that "
        "telemetry shows{size}.",
        "Capacity is inferred from telemetry{size}",
    ),
    "capacity_assumed": _Issue(
        "capacity",
        "node",
        None,
        "Capacity before the first node listing is assumed to have been the same.",
        "The first node listing is assumed to hold for earlier time",
    ),
    "model_unknown": _Issue(
        "effective",
        "gpu_model",
        "allocated_s",
        "GPU model[|s] {names} [is|are] not in the catalog, so [its|their] peak and power rating "
        "are unknown{size}. Add [it|them] under `gpus:` in gpuledger.yaml.",
    ),
}

_IN_WINDOW = "($start IS NULL OR d.start_ms < $end AND d.end_ms > $start)"
_SUBJECTS = f"""
    SELECT code, list(DISTINCT subject ORDER BY subject) AS names FROM doubts d
    WHERE {_IN_WINDOW} GROUP BY code"""
# Several jobs may have one id: the issue is of the one that started then.
_OF_JOBS = """
    SELECT DISTINCT subject, job_key AS wanted, dawn_ms() AS start_ms, dusk_ms() AS end_ms
    FROM doubts d JOIN owners o ON o.job_id = subject AND o.start_ms = d.start_ms"""
_OF_PLACES = "SELECT subject, {wanted} AS wanted, start_ms, end_ms FROM doubts d"
_ROWS = """
    WITH flagged AS ({flagged} WHERE code = $code AND {in_window}), rows AS (
        SELECT {key} AS wanted, team, rate, {amount} AS gpu_s FROM entries e
        SEMI JOIN flagged d ON d.wanted = e.{key}
            AND e.time_ms < d.end_ms AND e.time_ms + hour_ms() > d.start_ms
        WHERE capacity_s > 0 OR unknown_s > 0)
    SELECT (SELECT list(DISTINCT subject ORDER BY subject) FROM flagged
            SEMI JOIN rows USING (wanted)) AS names,
        list(DISTINCT team ORDER BY team) AS teams, sum(gpu_s) AS gpu_s,
        if(count(rate) = count(*), sum(gpu_s * rate) / 3600, NULL) AS cost
    FROM rows"""
_RECORDS = """
    SELECT list(DISTINCT job_id ORDER BY job_id) AS names,
        list(DISTINCT team ORDER BY team) AS teams, sum(gpus * {seconds}) AS gpu_s, NULL AS cost
    FROM (SELECT job_id, raw_id, gpus, runaway, submit_ms, start_ms, duration_s, {job_columns},
            coalesce(nullif(cluster, ''), 'unknown') AS cluster
        FROM owners WHERE job_id IN (SELECT subject FROM doubts WHERE code = $code))
    WHERE ({which}) AND {kept}"""
_UNCOUNTED = {
    "runaway": ("runaway AND start_ms < $end", "($end - greatest(start_ms, $start)) / 1000"),
    "no_start": (
        "start_ms IS NULL AND duration_s > 0 AND coalesce(submit_ms < $end "
        "AND submit_ms + 1000 * duration_s > $start, true)",
        "duration_s",
    ),
}


def of_records(book: Book, window: Window | None, but: Collection[str] = ()) -> list[str]:
    """All in the window `but` those of some codes, for an answer not made from a selection."""
    found = {code: names for code, names in _subjects(book, window).items() if code not in but}
    return [_worded(book, code, {"names": found[code]}) for code in _ISSUES if code in found]


def of_entries(entries: Selection, job_id: str | None = None) -> Iterator[str]:
    """Those that touch the view `entries`; `job_id` names the job, if it has one job's rows."""
    window = entries.window if entries.window.start_ms < entries.window.end_ms else None
    found = _subjects(entries.book, window)
    narrowed = bool(entries.where) or entries.one_job
    for code, issue in _ISSUES.items():
        if code not in found:
            continue
        if issue.about == "record":
            row = _uncounted(entries, code, job_id)
        elif issue.about == "host" or (issue.brief and not issue.amount and not narrowed):
            touched = not narrowed or issue.figure != "unmeasured" or entries.total["unmeasured_s"]
            row = {"names": found[code] if touched else None}
        else:
            row = _touched(entries, code, window)
            if not narrowed and row["names"] != found[code]:
                row |= {"names": found[code], "teams": None}  # some have no rows to tell whose
            elif job_id in found[code] and not row["names"]:
                row["names"] = [job_id]
        if row["names"]:
            yield _worded(entries.book, code, row)


def _subjects(book: Book, window: Window | None) -> dict[str, list[str]]:
    return {row["code"]: row["names"] for row in book.db.rows(_SUBJECTS, _bounds(window))}


def _touched(entries: Selection, code: str, window: Window | None) -> Row:
    issue = _ISSUES[code]
    wanted = "coalesce(nullif(subject, ''), 'unknown')"
    if issue.about == "gpu_model":
        wanted = f"coalesce((SELECT min(gpu_model) FROM models WHERE spelling = subject), {wanted})"
    query = _ROWS.format(
        flagged=_OF_JOBS if issue.about == "job" else _OF_PLACES.format(wanted=wanted),
        in_window=_IN_WINDOW,
        key={"job": "job_key", "label": "job"}.get(issue.about, issue.about),
        amount=issue.amount or "0",
    )
    return entries.db.rows(query, {"code": code, **_bounds(window)})[0]


def _uncounted(entries: Selection, code: str, job_id: str | None) -> Row:
    """Such a job is on no node and in no day, so only its owner and cluster can rule it out."""
    which, seconds = _UNCOUNTED[code]
    tests = [test for key, test in entries.tests.items() if key in (*keys.JOB_KEYS, "cluster")]
    if entries.one_job:
        which, seconds = "job = $job", "NULL::DOUBLE"
    query = _RECORDS.format(
        job_columns=keys.job_columns(),
        seconds=seconds,
        which=which,
        kept=" AND ".join(tests) or "true",
    )
    values = {"job": job_id} if entries.one_job else _bounds(entries.window)
    return entries.db.rows(query, {"code": code, **values})[0]


def _bounds(window: Window | None) -> dict[str, int | None]:
    return {"start": window.start_ms if window else None, "end": window.end_ms if window else None}


def _worded(book: Book, code: str, row: Row) -> Caveat:
    issue, row = _ISSUES[code], defaultdict(lambda: None, row)
    gpu_s, cost = (row["gpu_s"], row["cost"]) if row["gpu_s"] else (None, None)
    words = {
        "names": listing(row["names"]),
        "size": f", for {size(gpu_s, cost, book.config.currency)}" if gpu_s else "",
    }
    text = re.sub(r"\[(.*?)\|(.*?)]", r"\1" if len(row["names"]) == 1 else r"\2", issue.text)
    bearing = Bearing(
        issue.figure,
        gpu_s and gpu_s / 3600,
        cost,
        issue.brief and issue.brief.format(**words),
        tuple(row["teams"] or ()) if issue.about in ("job", "record") else (),
    )
    return Caveat(text.format(**words), bearing)
