-- A table with no ids has its jobs named by their rows (sources/tables/jobs.py), so a job gets
-- another id as it starts and as it ends. The Nth such job that is not over gives way once N are
-- known to have gone further. Those that run go first, so that none counts twice for one that waits.
CREATE OR REPLACE TEMP VIEW unnamed_jobs AS
SELECT rowid AS record, job_id, finished, start_ms, try_cast(split_part(job_id, '-', 3) AS INT) AS n,
    hash(cluster, submit_ms, requested_gpus, "user", team, project, queue, name) AS submission,
    hash(start_ms, nodes, placement, gpu_ids) AS run
FROM attempt_records WHERE source = 'table' AND regexp_full_match(job_id, 'row-[0-9a-f]{16}(-\d+)?');

-- A copy that lost its seconds has another id too, and gives way to another import's original.
DELETE FROM attempt_records WHERE rowid IN (
    WITH runs AS (
        SELECT record, u.job_id, coalesce(n, 1) AS n, import_number, submit_ms, u.start_ms, end_ms,
            hash(cluster, requested_gpus, "user", team, project, queue, name, nodes, placement,
                gpu_ids) AS facts,
            gcd(gcd(coalesce(submit_ms, 0), u.start_ms), end_ms) % 60000 = 0 AS in_minutes
        FROM unnamed_jobs u JOIN attempt_records r ON r.rowid = record WHERE u.finished
    )
    SELECT rough.record
    FROM (SELECT *, unnest([-1, 0]) + start_ms // 60000 AS minute FROM runs WHERE in_minutes) rough
    JOIN runs exact ON exact.facts = rough.facts AND exact.start_ms // 60000 = rough.minute
    WHERE NOT exact.in_minutes AND exact.import_number <> rough.import_number
        AND greatest(abs(exact.submit_ms - rough.submit_ms), abs(exact.start_ms - rough.start_ms),
            abs(exact.end_ms - rough.end_ms)) < 60000
    GROUP BY rough.record, rough.n HAVING count(DISTINCT exact.job_id) >= rough.n);

DELETE FROM attempt_records WHERE rowid IN (
    SELECT record FROM unnamed_jobs JOIN (
        SELECT submission, run, count(DISTINCT job_id) AS further FROM unnamed_jobs
        WHERE finished GROUP BY ALL) USING (submission, run)
    WHERE NOT finished AND start_ms IS NOT NULL AND n <= further);

DELETE FROM attempt_records WHERE rowid IN (
    SELECT record FROM unnamed_jobs JOIN (
        SELECT submission, count(DISTINCT job_id) AS further FROM unnamed_jobs
        WHERE finished OR start_ms IS NOT NULL GROUP BY ALL) USING (submission)
    WHERE NOT finished AND start_ms IS NULL AND n <= further);
