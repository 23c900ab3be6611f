-- The rollup with its keys and every line of the tree. Keys of a job are null for time
-- that no job held. In: the views `hours`, `evidenced_hours` and `recorded_spans`, the table
-- `days`, and the variables `from_ms` and `until_ms`.
CREATE OR REPLACE TEMP TABLE clusters AS
SELECT cluster, row_number() OVER (ORDER BY cluster) AS cluster_number,
    bool_or(node_id IN (SELECT node_id FROM capacity WHERE gpus > 0
        AND start_ms < getvariable('until_ms') AND end_ms > getvariable('from_ms'))) AS listed,
    bool_or(node_id IN (SELECT node_id FROM hours WHERE unknown_s > 0)) AS allocation_unknown,
    cluster IN (SELECT cluster FROM lanes WHERE infers) AS telemetry_alone,
    cluster IN (SELECT cluster FROM downtime) AS has_outages
FROM node_names GROUP BY cluster;

-- The rows that no span covers. With telemetry alone, their samples are their records.
CREATE OR REPLACE TEMP TABLE uncovered AS
SELECT cluster_number, time_ms, telemetry_alone AS by_samples
FROM (SELECT c.*, time_ms FROM clusters c, days) d
ASOF LEFT JOIN recorded_spans r ON r.cluster = d.cluster AND d.time_ms >= r.start_ms
WHERE coalesce(time_ms >= r.end_ms, true);

CREATE OR REPLACE TEMP VIEW unpriced_entries AS
WITH keyed AS (
    SELECT h.* REPLACE (
            coalesce(h.gpu_model, 'unknown') AS gpu_model,
            unallocated_s - if(by_samples, dark_s, if(no_jobs, unallocated_s, 0)) AS unallocated_s,
            if(no_jobs, 0, unavailable_s) AS unavailable_s,
            if(no_jobs, 0, while_queued_s) AS while_queued_s,
            if(no_jobs, 0, least(reserved_s, unallocated_s - if(by_samples, dark_s, 0))) AS reserved_s,
            if(by_samples, dark_s, 0) AS dark_s,
            -- Tensor math is not the aim of an hpc job.
            if(o.kind = 'hpc', 0, rated_s) AS rated_s,
            if(o.kind = 'hpc', 0, rated_active_s) AS rated_active_s,
            if(o.kind = 'hpc', 0, effective_s) AS effective_s,
            if(o.kind = 'hpc', 0, unclocked_s) AS unclocked_s),
        if(h.holder IS NULL, NULL, 'unknown') AS unnamed,
        if(h.holder IS NULL, node_team, coalesce(o.team, unnamed)) AS team,
        coalesce(o."user", unnamed) AS "user",
        coalesce(o.project, unnamed) AS project,
        coalesce(o.queue, unnamed) AS queue,
        coalesce(o.kind, unnamed) AS kind,
        coalesce(o.state, unnamed) AS state,
        coalesce(o.job_id, unnamed) AS job,
        o.raw_id, o.job_key,
        coalesce(n.node, 'unknown') AS node,
        coalesce(nullif(n.cluster, ''), 'unknown') AS cluster,
        -- Slurm tells how long a job was suspended, but not when.
        allocated_s * least(1, coalesce(o.suspended_s * 1000 / nullif(o.end_ms - o.start_ms, 0), 0))
            AS suspended_s,
        if(n.listed, 0, allocated_s + unknown_s) AS in_unlisted_cluster_s,
        if(n.allocation_unknown, listed_s, 0) AS maybe_held_s,
        if(n.telemetry_alone AND NOT n.has_outages, listed_s, 0) AS maybe_down_s,
        if(by_samples, h.dark_s, if(no_jobs, h.unallocated_s + h.unavailable_s, 0)) AS unrecorded_s,
        -- Held time counts wherever it lies, but occupancy is of listed nodes in recorded time.
        -- Jobs of unknown place are taken to be on the listed nodes.
        greatest(if(by_samples, least(measured_s, allocated_s), if(no_jobs, 0, allocated_s))
            - if(n.listed AND n.node IS NULL, 0, unlisted_s), 0) AS recorded_held_s,
        no_jobs IS NOT true AS is_recorded,
        days.day, days.week
    FROM evidenced_hours h
    LEFT JOIN owners o USING (holder)
    -- Grouping shows DuckDB that the keys are unique, so it skips a join that a query does not use.
    LEFT JOIN (SELECT node_id, any_value(COLUMNS(* EXCLUDE node_id))
        FROM node_names LEFT JOIN clusters USING (cluster) GROUP BY node_id) n USING (node_id)
    LEFT JOIN (SELECT time_ms, any_value(COLUMNS(['day', 'week'])) FROM days GROUP BY time_ms) days
        USING (time_ms)
    LEFT JOIN (SELECT cluster_number, time_ms, any_value(by_samples) AS by_samples,
            NOT any_value(by_samples) AS no_jobs
        FROM uncovered GROUP BY cluster_number, time_ms) u USING (cluster_number, time_ms)
)
SELECT *,
    unrecorded_s + unavailable_s + unallocated_s + allocated_s AS capacity_s,
    unavailable_s + unallocated_s + recorded_held_s AS recorded_s,
    greatest(allocated_s - measured_s - logged_only_s, 0) AS unmeasured_s,
    greatest(measured_s + logged_only_s - active_s, 0) AS idle_s,
    greatest(active_s - logged_only_s - rated_active_s, 0) AS unrated_s,
    greatest(rated_active_s + logged_only_s - effective_s, 0) AS overhead_s
FROM keyed;
