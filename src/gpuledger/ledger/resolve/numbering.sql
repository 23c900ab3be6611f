-- Each node and scheme of `stated_numbers`, with all its numbers and GPUs.
CREATE TEMP TABLE numbered_nodes AS
SELECT node_id, scheme, numbers, smallest_job, slots, has_mig,
    coalesce(ceil(listed_gpus), 0)::BIGINT AS listed_gpus,
    floor_to(first_ms - hour_ms(), day_ms()) AS start_ms
FROM (
    SELECT node_id, scheme, list(DISTINCT number) AS numbers, min(gpus) AS smallest_job,
        min(start_ms) AS first_ms
    FROM (SELECT *, len(numbers) AS gpus, unnest(numbers) AS number FROM stated_numbers)
    GROUP BY node_id, scheme)
JOIN (SELECT node_id, list(DISTINCT slot) AS slots, bool_or(instance <> '') AS has_mig
    FROM lanes GROUP BY node_id) USING (node_id)
LEFT JOIN (SELECT node_id, max(gpus) AS listed_gpus FROM capacity GROUP BY node_id) USING (node_id);

-- What gres.conf and the exporter say of a node's numbering, at each change. As with capacity, the
-- first word of gres.conf holds backwards. A day on which a GPU had two minor numbers has none.
CREATE TEMP TABLE numbering_facts AS
WITH orders AS (
    SELECT stable_id([cluster, node]) AS node_id, seen_ms, min(gpu_order) AS gpu_order
    FROM node_records WHERE gpu_order IS NOT NULL GROUP BY ALL
), lane_minors AS (
    SELECT node_id, floor_to(d.first_ms, day_ms()) AS time_ms, slot,
        if(count(DISTINCT minor_number) = 1, try_cast(min(minor_number) AS INT), NULL) AS minor
    FROM stored_sample_days d JOIN stored_series USING (series) JOIN lane_series USING (series)
    JOIN lanes USING (lane)
    WHERE lane IN (SELECT lane FROM stored_series JOIN lane_series USING (series)
        WHERE minor_number IS NOT NULL)
    GROUP BY ALL
), minors AS (
    SELECT node_id, time_ms,
        if(count(DISTINCT minor) = count(*), list(slot ORDER BY minor), []) AS by_minor
    FROM lane_minors GROUP BY node_id, time_ms
)
SELECT node_id, if(lag(seen_ms) OVER node IS NULL, dawn_ms(), seen_ms) AS time_ms, gpu_order
FROM orders WINDOW node AS (PARTITION BY node_id ORDER BY seen_ms)
QUALIFY gpu_order IS DISTINCT FROM lag(gpu_order) OVER node
UNION ALL BY NAME
SELECT node_id, if(lag(time_ms) OVER node IS NULL, time_ms - hour_ms(), time_ms) AS time_ms, by_minor
FROM minors WINDOW node AS (PARTITION BY node_id ORDER BY minors.time_ms)
QUALIFY by_minor IS DISTINCT FROM lag(by_minor) OVER node;
