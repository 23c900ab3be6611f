"""What an import changed in jobs that had already finished."""

from dataclasses import dataclass, field

from gpuledger.store.database import Database
from gpuledger.store.snapshot import Snapshot

MOST_EXAMPLES = 5
_TEXTS = ("team", "project", "user", "queue", "kind", "state", "gpus", "nodes")
_TIMES = ("start_ms", "end_ms")
_DIFFERENCES = ", ".join(
    [
        *(
            f"""if(o."{name}" <> n."{name}",
                concat('{name} ', o."{name}"::VARCHAR, ' to ', n."{name}"::VARCHAR), NULL)"""
            for name in _TEXTS
        ),
        *(
            f"""if(abs(o.{name} - n.{name}) >= 60000, concat('{name[:-3]} ',
                strftime(epoch_ms(o.{name}), '%Y-%m-%dT%H:%MZ'), ' to ',
                strftime(epoch_ms(n.{name}), '%Y-%m-%dT%H:%MZ')), NULL)"""
            for name in _TIMES
        ),
        *(
            f"""if(o."{name}" IS NULL AND n."{name}" NOTNULL, '{name} now ' || n."{name}", NULL)"""
            for name in ("team", "project")
        ),
    ]
)
# A run whose start, nodes or cluster changed has another holder.
_CHANGED = f"""
    CREATE TEMP TABLE changed AS
    WITH old AS (FROM before WHERE finished AND start_ms NOTNULL),
    pairs AS (
        SELECT holder AS old_holder, holder FROM old SEMI JOIN after USING (holder)
        UNION ALL SELECT o.holder, n.holder
        FROM (FROM old ANTI JOIN after USING (holder)) o
        JOIN (FROM after ANTI JOIN before USING (holder)) n USING (job_id)
        WHERE o.start_ms = n.start_ms OR o.start_ms < n.end_ms AND n.start_ms < o.end_ms
    )
    SELECT old_holder, p.holder, n.job_key, n.job_id,
        list_filter([{_DIFFERENCES}], lambda text: text NOTNULL) AS changes
    FROM pairs p JOIN old o ON o.holder = old_holder JOIN after n ON n.holder = p.holder
    WHERE len(changes) > 0"""
# Only a table can mean either: Slurm gives a requeued job a new submit time.
_RUN_AGAIN = """
    SELECT DISTINCT n.job_id FROM (FROM after ANTI JOIN before USING (holder)) n
    JOIN all_before o USING (job_key, job_id)
    WHERE n.source = 'table' AND n.finished AND o.finished
        AND coalesce(n.submit_ms = o.submit_ms, true)
        AND (n.start_ms >= o.end_ms OR n.end_ms <= o.start_ms)
        AND (coalesce(o.state, 'COMPLETED') = 'COMPLETED' OR o.source <> 'table')
        AND n.holder NOT IN (SELECT holder FROM changed)
        AND o.holder NOT IN (SELECT holder FROM before ANTI JOIN after USING (holder))
    ORDER BY length(job_id), job_id"""
# A row that was meant to correct a job, but is too unlike it, counts beside it.
_SAME_ID = """
    SELECT DISTINCT n.job_id FROM (FROM after ANTI JOIN all_before USING (job_key)) n
    JOIN all_before o ON o.job_id = n.job_id AND o.cluster IS NOT DISTINCT FROM n.cluster
    WHERE n.source = 'table' AND n.finished AND o.finished
        AND o.holder NOT IN (SELECT holder FROM before ANTI JOIN after USING (holder))
    ORDER BY length(n.job_id), n.job_id"""
_HOURS = """
    SELECT coalesce(sum(gpus * (end_ms - start_ms)) / 3.6e6, 0) FROM {}
    WHERE holder IN (SELECT {} FROM changed)"""


@dataclass(frozen=True)
class Corrections:
    """What an import changed in jobs that had already finished."""

    jobs: int = 0
    gpu_hours_before: float = 0  # of those jobs
    gpu_hours_after: float = 0
    examples: list[str] = field(default_factory=list)
    run_again: list[str] = field(default_factory=list)  # ids that got an attempt at another time
    same_id: list[str] = field(default_factory=list)  # ids of stored jobs that new jobs now share


def corrections(before: Snapshot, after: Snapshot) -> Corrections:
    # Formats 1 and 2 kept the holders in one file.
    old = {*before.files("holders"), *filter(None, [before.file("resolved", "holders")])}
    new = set(after.files("holders"))
    if not old or not (added := new - old):
        return Corrections()
    with Database() as db:
        # Only the parts that differ, and one more, which gives the columns if there are none.
        unchanged = sorted(old & new, key=lambda file: file.row_count)[:1]
        db.view_files("before", map(before.path, [*(old - new), *unchanged]))
        db.view_files("after", map(after.path, [*added, *unchanged]))
        db.view_files("all_before", map(before.path, old))
        db.run(_CHANGED)
        examples = db.rows(
            "SELECT job_id, changes FROM changed ORDER BY length(job_id), job_id, holder LIMIT ?",
            [MOST_EXAMPLES],
        )
        return Corrections(
            db.value("SELECT count(DISTINCT job_key) FROM changed"),
            db.value(_HOURS.format("before", "old_holder")),
            db.value(_HOURS.format("after", "holder")),
            [f"job {row['job_id']}: {', '.join(row['changes'])}" for row in examples],
            [row["job_id"] for row in db.rows(_RUN_AGAIN)],
            [row["job_id"] for row in db.rows(_SAME_ID)],
        )
