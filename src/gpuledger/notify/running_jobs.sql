-- The attempts that run now, and their jobs. In: the variable fresh_ms.
CREATE OR REPLACE TEMP TABLE running AS
FROM owners
WHERE start_ms IS NOT NULL AND job_id IS NOT NULL AND NOT runaway
    AND NOT coalesce(finished, false) AND coalesce(end_ms, dusk_ms()) >= getvariable('fresh_ms')
    AND coalesce(gpus, 1) > 0 AND state IS DISTINCT FROM 'SUSPENDED';

CREATE OR REPLACE TEMP TABLE running_jobs AS
SELECT job_key, count(*) AS attempts, sum(gpus) AS gpus, min(start_ms) AS start_ms,
    coalesce(max(suspended_s), 0) AS suspended_s,
    arg_max(COLUMNS(['job_id', 'name', 'user', 'team', 'cluster', 'kind', 'labels']),
        (start_ms, holder))
FROM running GROUP BY job_key;
