UPDATE attempts SET runaway = true WHERE end_ms IS NULL AND getvariable('horizon_ms') > overrun_ms;

-- A job with no end runs to the end of the records, unless a span of complete job records lies
-- beyond all that list it. It then ends with the last job, span or sample before that span.
CREATE OR REPLACE TEMP TABLE ended_jobs AS
WITH listed AS (
    SELECT holder, a.cluster, coalesce(max(listed_ms), any_value(a.start_ms)) AS listed_ms,
        coalesce(arg_max(has_span, (listed_ms, has_span)), false) AS has_span
    FROM (FROM attempts WHERE start_ms IS NOT NULL AND end_ms IS NULL) a
    LEFT JOIN stored_open_jobs o ON o.job_id = a.job_id AND abs(o.start_ms - a.start_ms) < 60000
        AND coalesce(o.cluster = a.cluster, true)
    GROUP BY holder, a.cluster, source
    -- A collector tells of its own jobs' ends.
    HAVING count(listed_ms) > 0 OR source = 'table'
        OR a.cluster NOT IN (SELECT cluster FROM recorded WHERE collected)
), stated_ends AS (
    SELECT DISTINCT cluster, end_ms AS listed_ms, true AS stated
    FROM placed_covers WHERE basis = 'stated'
), seen AS (
    -- A list without a span takes that of the records around it. A span that was stated with no
    -- jobs is a statement about the lists that it overlaps or completes.
    SELECT holder, l.cluster, greatest(listed_ms, max(c.end_ms) FILTER (NOT has_span
        OR jobless AND (c.start_ms < listed_ms OR stated IS NULL))) AS seen_ms
    FROM listed l LEFT JOIN stated_ends USING (cluster, listed_ms)
    LEFT JOIN placed_covers c ON c.cluster = l.cluster AND c.start_ms <= listed_ms AND listed_ms < c.end_ms
    GROUP BY holder, l.cluster, listed_ms
), lacking AS (
    SELECT cluster, seen_ms, min(start_ms) AS next_ms
    FROM (SELECT DISTINCT cluster, seen_ms FROM seen) JOIN placed_covers USING (cluster)
    WHERE end_ms > seen_ms GROUP BY ALL
), sampled AS (
    SELECT cluster, min(first_ms) AS first_ms, max(last_ms) AS last_ms
    FROM lane_days JOIN lanes USING (lane) GROUP BY cluster, day_ms
), ends AS (
    SELECT l.cluster, seen_ms, greatest(seen_ms, least(next_ms, coalesce(max(last_ms), seen_ms))) AS end_ms
    FROM lacking l LEFT JOIN sampled s ON s.cluster = l.cluster AND s.first_ms < next_ms
    GROUP BY l.cluster, seen_ms, next_ms
)
SELECT holder, end_ms FROM seen JOIN ends USING (cluster, seen_ms);

-- Nor do the later records make a runaway of it.
UPDATE attempts a SET end_ms = e.end_ms, runaway = a.runaway AND e.end_ms > a.overrun_ms
FROM ended_jobs e WHERE e.holder = a.holder;

-- It holds its GPUs until the job's next attempt at the most, or else to the end of the cluster's
-- records. An inferred span may reach on to a midnight, and is no record.
CREATE OR REPLACE TEMP TABLE open_ends AS
WITH records_ends AS (
    SELECT cluster, max(end_ms) AS last_ms FROM (
        SELECT cluster, last_ms AS end_ms FROM job_nodes WHERE NOT runaway
        UNION ALL SELECT cluster, end_ms FROM lanes
        UNION ALL SELECT cluster, end_ms FROM placed_covers WHERE basis <> 'inferred')
    GROUP BY cluster
), followed AS (
    SELECT holder, cluster, last_day, end_ms, lead(start_ms) OVER (
        PARTITION BY cluster, coalesce(raw_id, job_id),
            if(parted, list_min(named_gpus(gpu_ids, placement)), NULL)
        ORDER BY start_ms, holder) AS next_start_ms
    FROM attempts LEFT JOIN parted_jobs USING (cluster, job_id)
    WHERE (last_day IS NULL OR NOT lone) AND start_ms IS NOT NULL AND NOT runaway
        AND (gpus IS DISTINCT FROM 0 OR shards > 0 OR mps > 0)
)
SELECT holder, coalesce(least(end_ms, next_start_ms), last_ms) AS end_ms
FROM followed LEFT JOIN records_ends USING (cluster) WHERE last_day IS NULL;
