-- What a node's past says of its numbering. In: uses, number_bits, and the variable reboot_ms.

CREATE TEMP TABLE gpu_uses AS
SELECT uses.*, lane, node_id, slot FROM uses JOIN lane_series USING (series) JOIN lanes USING (lane)
WHERE instance = '' AND node_id IN (SELECT node_id FROM number_bits);

-- Each job's numbers as a mask of bits, which is 0 where the scheme does not give them all: no
-- label is seen on a GPU without samples.
CREATE TEMP TABLE masked_jobs AS
WITH stated AS (
    SELECT job, node_id, scheme, start_ms, end_ms, bit_or(bit) AS mask
    FROM (SELECT *, rowid AS job, unnest(numbers) AS number FROM stated_numbers)
    JOIN number_bits USING (node_id, scheme, number) GROUP BY ALL
), unstated AS (
    SELECT node_id, scheme, start_ms, end_ms, 0 AS mask
    FROM holdings JOIN (SELECT DISTINCT node_id, scheme FROM number_bits) USING (node_id)
    LEFT JOIN (SELECT holder, node, count(DISTINCT lane) AS labelled FROM label_attempts GROUP BY ALL)
        USING (holder, node)
    WHERE if(scheme = 'label', labelled IS NULL OR labelled < gpus - 1e-9, slots IS NULL)
)
SELECT *, unnest(range(floor_to(start_ms - 120000, day_ms()),
    least(end_ms, getvariable('horizon_ms')) + 120000, day_ms())) AS day_start_ms
FROM (FROM stated UNION ALL BY NAME FROM unstated);

-- A vote is a use of a GPU that began and ended with a job. The GPU has one of the `possible`
-- numbers; the other `held` ones were in some job's hands too, but none that began or ended then.
CREATE TEMP TABLE votes AS
WITH islands AS (
    SELECT *, lag(last_ms) OVER gpu AS before_ms, lead(first_ms) OVER gpu AS after_ms,
        count(*) FILTER (NOT in_use) OVER gpu AS island
    FROM gpu_uses WINDOW gpu AS (PARTITION BY series ORDER BY first_ms)
), runs AS MATERIALIZED (
    SELECT row_number() OVER () AS run, * FROM (
        SELECT node_id, slot, bool_and(by_memory) AS by_memory,
            min(first_ms) AS first_ms, max(last_ms) AS last_ms,
            first(before_ms ORDER BY islands.first_ms) AS before_ms,
            last(after_ms ORDER BY islands.first_ms) AS after_ms
        FROM islands WHERE in_use GROUP BY node_id, slot, series, island)
    WHERE first_ms < last_ms AND first_ms - before_ms <= 900000 AND after_ms - last_ms <= 900000
), edges AS (
    -- A program takes up to 10 minutes to start, and a job up to 3 to end after it.
    SELECT run, node_id, true AS begins, first_ms AS time_ms, before_ms - 600000 AS reach_ms FROM runs
    UNION ALL SELECT run, node_id, false, last_ms, after_ms + 180000 FROM runs
), met AS (
    -- Readings lag, and clocks differ a little.
    SELECT run, scheme, begins, mask, end_ms,
        if(begins, start_ms >= reach_ms, end_ms <= reach_ms) AS fits
    FROM edges JOIN masked_jobs j
        ON j.node_id = edges.node_id AND day_start_ms = floor_to(time_ms, day_ms())
    WHERE start_ms <= time_ms + 60000 AND end_ms >= time_ms - 90000
), masks AS (
    SELECT run, scheme, max(end_ms) FILTER (fits AND NOT begins) AS job_end_ms,
        bit_or(if(begins, mask, 0)) & bit_or(if(begins, 0, mask)) AS held,
        bit_or(if(begins AND fits, mask, 0)) AS began, bit_or(if(fits AND NOT begins, mask, 0)) AS ended,
        bool_or(mask = 0) AS unstated
    FROM met GROUP BY run, scheme HAVING began & ended <> 0 AND NOT bool_or(mask = 0 AND fits)
)
-- Two sources of one GPU's samples are one vote.
SELECT DISTINCT ON (node_id, scheme, slot, job_end_ms) node_id, scheme, after_ms AS time_ms, slot,
    if(unstated, -1, masks.held) AS held,
    -- A server's work, unlike its memory, may come and go with other jobs.
    if(by_memory, masks.held & (began | ended), if(unstated, -1, masks.held)) AS possible
FROM masks JOIN runs USING (run)
ORDER BY node_id, scheme, slot, job_end_ms, by_memory DESC, after_ms, possible, held;

-- When a node may have booted, which can number its GPUs anew: its samples paused or its energy
-- counter fell, or it was down, and no job ran on through that.
CREATE TEMP TABLE boots AS
WITH steps AS (
    SELECT *, lag(last_energy_j) OVER gpu AS energy_before_j,
        max(last_ms) OVER (gpu ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before_ms
    FROM gpu_uses WINDOW gpu AS (PARTITION BY lane ORDER BY first_ms, series)
), pauses AS (
    SELECT node_id, before_ms AS start_ms, first_ms AS end_ms FROM steps
    WHERE before_ms < first_ms AND if(least(first_energy_j, energy_before_j) > 0,
        first_energy_j < energy_before_j,
        first_ms - before_ms > greatest(getvariable('reboot_ms'), 1.5 * step_ms))
    UNION SELECT node_id, start_ms, start_ms FROM downtime WHERE kind = 'down'
)
SELECT DISTINCT node_id, start_ms AS time_ms FROM pauses p
WHERE NOT EXISTS (FROM masked_jobs j
    WHERE j.node_id = p.node_id AND day_start_ms = floor_to(p.start_ms, day_ms())
        AND j.start_ms < p.start_ms AND j.end_ms > p.end_ms + 600000);
