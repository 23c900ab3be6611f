-- Records of one cluster, id and submit time are one attempt where their times overlap. Start
-- alone is no key (sacct -T rewrites it), nor is submit (tables keep it across a requeue). Records
-- on different nodes, or with no nodes and of different users, are different runs.

CREATE OR REPLACE TEMP TABLE record_places AS
WITH raw_ids AS (
    SELECT rowid AS record, cluster, submit_ms, start_ms, end_ms, list_min(nodes) AS node, "user",
        coalesce(raw_id, max(raw_id) OVER (
            PARTITION BY cluster, job_id, apart, coalesce(submit_ms, start_ms)), job_id)
            || if(apart, ' of no cluster', '') AS id
    FROM attempt_records
)
SELECT raw_ids.* REPLACE (coalesce(submit_ms, max(submit_ms) OVER same_start) AS submit_ms),
    if(start_ms IS NULL, '',
        coalesce(node, max(node) OVER same_start, "user", max("user") OVER same_start, ''))
        || coalesce(' ' || part, '') AS place
FROM raw_ids LEFT JOIN gpu_parts USING (record)
WINDOW same_start AS (PARTITION BY cluster, id, start_ms);

CREATE OR REPLACE TEMP TABLE record_holders AS
WITH ordered AS (
    SELECT *,
        max(start_ms) OVER (PARTITION BY cluster, id, submit_ms) AS latest_start_ms,
        max(coalesce(end_ms, start_ms)) OVER earlier AS earlier_end_ms
    FROM record_places
    WINDOW earlier AS (
        PARTITION BY cluster, id, submit_ms, place ORDER BY start_ms
        RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
), islands AS (
    SELECT *, max(if(start_ms < earlier_end_ms, NULL, start_ms)) OVER (
        PARTITION BY cluster, id, submit_ms, place ORDER BY start_ms) AS first_start_ms
    FROM ordered
    -- The record of a waiting job gives way to the record of its run.
    WHERE start_ms IS NOT NULL OR latest_start_ms IS NULL
)
SELECT record, submit_ms, first_start_ms, stable_id(
    [cluster, id, place, coalesce(submit_ms::VARCHAR, ''), coalesce(first_start_ms::VARCHAR, '')]
) AS holder
FROM islands;

CREATE OR REPLACE TEMP TABLE matched_records AS
SELECT k.holder, r.* REPLACE (k.submit_ms AS submit_ms, k.first_start_ms AS start_ms)
FROM attempt_records r JOIN record_holders k ON k.record = r.rowid;

-- Each field comes from the most final record that has it: of finished ones, that of the latest
-- import. Ties break by value.
INSERT INTO attempts BY NAME
WITH ranked AS (
    SELECT *, row_number() OVER (
        PARTITION BY holder
        ORDER BY finished, if(finished, import_number, 0), end_ms NULLS FIRST, source = 'sacct',
            gpus NULLS FIRST, a
    ) AS finality,
        -- Metrics about a pod know less of it than the API server's record does.
        finality + if(source = 'kube_state', 0, 1e6) AS authority
    FROM matched_records a
), merged AS (
    SELECT holder,
        arg_max(COLUMNS(['source', 'end_ms', 'finished', 'state']), finality),
        arg_max(
            COLUMNS(* EXCLUDE (holder, finality, authority, source, end_ms, finished, state,
                placement, job_id, import_number, named)),
            authority),
        arg_max(job_id, authority + if(job_id = raw_id, 0, 1e9)) AS job_id,
        arg_max(placement, finality + if(len(placement[1].indices) > 0, 1e9, 0)) AS placement,
        bool_and(named) AS named
    FROM ranked GROUP BY holder
)
SELECT *, id_key(job_id) AS id_key, false AS lone, end_ms // 86400000 AS last_day,
    overrun_ms(finished, source, start_ms, end_ms, suspended_s, time_limit_s) AS overrun_ms,
    coalesce(end_ms > overrun_ms, false) AS runaway
FROM merged;

-- Finished records of one import that disagree.
CREATE OR REPLACE TEMP TABLE differing_records AS
SELECT holder, start_ms, max(end_ms) AS end_ms
FROM (FROM matched_records WHERE finished
    QUALIFY import_number = max(import_number) OVER (PARTITION BY holder))
WHERE start_ms IS NOT NULL GROUP BY holder, source, start_ms
HAVING count(DISTINCT gpus) > 1 OR count(DISTINCT team) > 1 OR count(DISTINCT "user") > 1
    OR (source = 'table' AND count(DISTINCT end_ms) > 1);
