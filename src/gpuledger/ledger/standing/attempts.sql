-- Those that may have waited or run in the window. Holdings can reach a little past a record.
CREATE OR REPLACE TEMP VIEW attempts_in_window AS
FROM owners
WHERE NOT inferred AND NOT runaway
    AND coalesce(NOT finished OR end_ms > getvariable('attempts_from_ms') - day_ms(), true)
    AND least(submit_ms, eligible_ms, start_ms) < getvariable('attempts_until_ms') + day_ms();

-- The end of the attempt before each rerun: a table keeps the first submit time across a requeue,
-- and the job did not wait while it ran. Pods that run side by side are no reruns.
CREATE OR REPLACE TEMP TABLE previous_ends AS
WITH attempts AS NOT MATERIALIZED (
    SELECT holder, job_key, start_ms, end_ms FROM holders WHERE NOT inferred AND NOT runaway
), repeated AS (
    SELECT job_key FROM attempts SEMI JOIN attempts_in_window USING (job_key)
    GROUP BY job_key HAVING count(*) > 1
)
SELECT holder, lag(end_ms) OVER (PARTITION BY job_key ORDER BY start_ms, holder) AS previous_end_ms
FROM attempts SEMI JOIN repeated USING (job_key)
QUALIFY previous_end_ms <= coalesce(start_ms, end_ms, dusk_ms());
