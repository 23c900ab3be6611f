-- The series of each lane, and the shard of samples that holds them.
CREATE TABLE lane_series AS
SELECT series, shard, stable_id([cluster, node, slot, instance]) AS lane FROM series_slots;

-- `usual_ms` is the longest usual interval of each day, so late data alters no other day; the
-- engine judges each gap by its neighbours. A day of very few samples borrows the best-known.
CREATE TABLE lane_days AS
WITH series_days AS (
    SELECT lane, floor_to(first_ms, day_ms()) AS day_ms,
        max(COLUMNS(['gaps', 'median_gap_ms', 'first_usual_ms', 'longest_usual_ms', 'last_ms'])),
        min(first_ms) AS first_ms
    FROM stored_sample_days JOIN lane_series USING (series) GROUP BY lane, series, day_ms
), days AS (
    SELECT lane, day_ms, max(gaps) AS gaps, min(first_ms) AS first_ms, max(last_ms) AS last_ms,
        arg_max(coalesce(longest_usual_ms, median_gap_ms), (gaps, median_gap_ms)) AS best_ms,
        arg_min(coalesce(first_usual_ms, median_gap_ms), (first_ms, median_gap_ms))
            FILTER (gaps >= 8) AS first_usual_ms,
        -- Format 1 kept only the median. Where that does not explain the day, leave room for more.
        max(coalesce(longest_usual_ms, greatest(median_gap_ms, if(
            last_ms - first_ms > 1.1 * gaps * median_gap_ms, hour_ms() // 4, 0))))
            FILTER (gaps >= 8) AS longest_ms
    FROM series_days GROUP BY ALL
), borrowed AS (
    SELECT lane, coalesce(arg_max(best_ms, (gaps, best_ms)),
        -- No day has two samples.
        (max(last_ms) - min(first_ms)) // nullif(count(*) - 1, 0)) AS lane_ms
    FROM days WHERE lane IN (SELECT lane FROM days WHERE longest_ms IS NULL) GROUP BY lane
), own AS (
    SELECT *, coalesce(longest_ms, lane_ms) AS own_ms FROM days LEFT JOIN borrowed USING (lane)
)
SELECT lane, day_ms, first_ms, last_ms,
    least(coalesce(own_ms, median_ms, 0), day_ms()) AS usual_ms,
    coalesce(own.first_usual_ms, usual_ms) AS first_usual_ms
FROM own, (SELECT median(own_ms)::BIGINT AS median_ms FROM own);

CREATE TABLE lane_labels AS
SELECT lane, label, min(first_ms) AS first_ms, max(last_ms) AS last_ms
FROM stored_sample_days JOIN lane_series USING (series) WHERE label <> '' GROUP BY ALL;

-- `start_ms` is where a lane's first sample begins to count. `infers`: the cluster has no job
-- records, so holders come from the samples; `labelled`: some of its samples name jobs.
CREATE TABLE lanes AS
WITH facts AS (
    SELECT lane, stable_id([cluster, node]) AS node_id, cluster, node, slot, instance,
        max(weight) AS weight, min(shard) AS shard,
        arg_max(gpu_model, (last_ms, series)) AS gpu_model  -- the latest; see `lane_models`
    FROM series_slots JOIN lane_series USING (series, shard)
    GROUP BY lane, cluster, node, slot, instance
), spans AS (
    SELECT lane, arg_min(first_ms - first_usual_ms, day_ms) AS start_ms, max(last_ms) AS end_ms
    FROM lane_days GROUP BY lane
)
SELECT facts.* EXCLUDE (shard), start_ms, end_ms,
    cluster NOT IN (SELECT cluster FROM job_nodes) AS infers,
    bool_or(lane IN (SELECT lane FROM lane_labels)) OVER (PARTITION BY cluster) AS labelled,
    false AS logged_inside
FROM facts JOIN spans USING (lane) WHERE start_ms < end_ms;
