-- What was free on each node, between the variables `from_ms` and `until_ms`. One that is down or
-- reserved, or holds an unknown number of GPUs, has none free.
CREATE OR REPLACE TABLE new_vacancies AS
WITH listed AS (
    SELECT node_id, cluster, start_ms, end_ms, gpus, coalesce(family, '') AS family
    FROM capacity LEFT JOIN models ON models.spelling = capacity.gpu_model WHERE gpus > 0
), spans AS (
    SELECT node_id, gpus, closed, greatest(start_ms, getvariable('from_ms')) AS first_ms,
        least(end_ms, getvariable('until_ms')) AS last_ms
    FROM (
        SELECT node_id, start_ms, end_ms, gpus, 0 AS closed FROM listed
        UNION ALL SELECT node_id, start_ms, end_ms, -coalesce(gpus, 0), (gpus IS NULL)::INT FROM holdings
        UNION ALL SELECT node_id, start_ms, end_ms, -coalesce(gpus, 0), (gpus IS NULL)::INT FROM downtime)
    WHERE start_ms < getvariable('until_ms') AND end_ms > getvariable('from_ms') AND start_ms < end_ms
), changes AS (
    SELECT node_id, time_ms, sum(sign * gpus) AS gpus, sum(sign * closed) AS closed
    FROM (SELECT *, unnest([first_ms, last_ms]) AS time_ms, unnest([1, -1]) AS sign FROM spans)
    GROUP BY ALL
), levels AS (
    SELECT node_id, time_ms AS start_ms, lead(time_ms) OVER so_far AS end_ms,
        round(sum(gpus) OVER so_far, 6) AS gpus, sum(closed) OVER so_far AS closed
    -- Each node's changes add up to nothing, so one running sum serves all nodes.
    FROM changes WINDOW so_far AS (ORDER BY node_id, time_ms ROWS UNBOUNDED PRECEDING)
)
SELECT l.* EXCLUDE (closed), cluster, family
FROM levels l JOIN listed n
    ON n.node_id = l.node_id AND n.start_ms <= l.start_ms AND l.start_ms < n.end_ms
WHERE l.gpus > 0 AND closed = 0;
