"""Until when each list of jobs shows those of its jobs that have no end."""

import pyarrow as pa
import pyarrow.compute as pc


OPEN_JOBS = pa.schema(
    [
        ("cluster", pa.string()),
        ("job_id", pa.string()),
        ("start_ms", pa.int64()),
        ("listed_ms", pa.int64()),  # the last moment of the jobs and spans that came with it
        ("has_span", pa.bool_()),  # false: they were only a list of what ran at some moment
    ]
)


def open_jobs(attempts: pa.Table, covers: pa.Table) -> pa.Table:
    """Those of `ATTEMPTS` that were read together, and claim these `COVERS`."""
    jobs = attempts.filter(pc.field("start_ms").is_valid() & pc.field("end_ms").is_null())
    parts = [OPEN_JOBS.empty_table()]
    for cluster in pc.unique(jobs["cluster"]).to_pylist():
        unnamed = pc.field("cluster").is_null()
        own = jobs.filter(pc.field("cluster") == cluster if cluster else unnamed)
        near = unnamed | (pc.field("cluster") == cluster) if cluster else pc.scalar(True)
        others, spans = attempts.filter(near), covers.filter(near)
        moments = others["start_ms"], others["end_ms"], spans["end_ms"]
        listed_ms = max(pc.max(column).as_py() or 0 for column in moments)
        columns = [own[name] for name in ("cluster", "job_id", "start_ms")]
        columns += [pa.repeat(listed_ms, len(own)), pa.repeat(bool(len(spans)), len(own))]
        parts.append(pa.table(columns, schema=OPEN_JOBS))
    return pa.concat_tables(parts)
