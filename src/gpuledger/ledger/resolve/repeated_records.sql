-- The records of jobs that have several, each in its cluster (see clusters.sql).
CREATE OR REPLACE TEMP TABLE attempt_records AS
WITH twins AS (
    SELECT job_id, coalesce(submit_ms, start_ms) AS time_ms, nodes, min(cluster) AS cluster
    FROM latest_records
    WHERE cluster IS NOT NULL AND job_id IN (SELECT job_id FROM latest_records WHERE cluster IS NULL)
    GROUP BY ALL HAVING count(DISTINCT cluster) = 1
)
SELECT a.* REPLACE (
    coalesce(a.cluster, twin.cluster, home.cluster, getvariable('only_cluster')) AS cluster,
    coalesce(a.finished, a.end_ms IS NOT NULL) AS finished,
    if(a.source = 'kube_state', 0, coalesce(a.import_number, 0)) AS import_number),
    a.cluster IS NOT NULL AS named, false AS apart
FROM latest_records a
LEFT JOIN twins twin ON twin.job_id = a.job_id AND twin.time_ms = coalesce(a.submit_ms, a.start_ms)
    AND twin.nodes IS NOT DISTINCT FROM a.nodes
LEFT JOIN node_homes home ON home.node = a.nodes[1];
