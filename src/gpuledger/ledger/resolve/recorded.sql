-- A span that names no cluster is of those that its jobs' nodes are in, or else of the only one.
CREATE TABLE placed_covers AS
WITH homes AS (
    SELECT node, cluster FROM job_nodes WHERE is_first AND NOT named
    UNION SELECT node, cluster FROM node_homes
), unnamed AS (
    SELECT row_number() OVER () AS number, * EXCLUDE (cluster) FROM stored_covers WHERE cluster IS NULL
), by_node AS (
    SELECT DISTINCT number, cluster
    FROM (SELECT number, unnest(nodes) AS node FROM unnamed) JOIN homes USING (node)
), sole AS (
    SELECT if(count(DISTINCT cluster) = 1, min(cluster), getvariable('only_cluster')) AS name
    FROM (SELECT cluster FROM job_nodes UNION SELECT cluster FROM capacity)
)
SELECT cluster, start_ms, end_ms, basis, jobless FROM stored_covers WHERE cluster IS NOT NULL
UNION ALL
SELECT coalesce(cluster, sole.name), start_ms, end_ms, basis, jobless
FROM unnamed LEFT JOIN by_node USING (number), sole;

-- When each cluster's job records are complete. A cluster's spans neither touch nor overlap.
CREATE TABLE recorded AS
WITH marked AS (
    SELECT *, start_ms > max(end_ms) OVER (
        PARTITION BY cluster ORDER BY start_ms RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS after_gap
    FROM placed_covers WHERE start_ms < end_ms
), numbered AS (
    SELECT *, max(if(after_gap, start_ms, NULL)) OVER (PARTITION BY cluster ORDER BY start_ms) AS span
    FROM marked
)
SELECT cluster, min(start_ms) AS start_ms, max(end_ms) AS end_ms,
    bool_or(basis = 'collected') AS collected
FROM numbered GROUP BY cluster, span;
