-- What only the rows of jobs tables need, before the records of one attempt are merged.

-- Rows of one job that hold other GPUs of a node at the same time are parts of it, each named by
-- its first GPU. The first part is not listed: records that name no GPUs join it.
CREATE OR REPLACE TEMP TABLE gpu_parts AS
WITH repeated AS (
    SELECT rowid AS record, cluster, job_id, list_min(nodes) AS node, finished, start_ms,
        coalesce(end_ms, dusk_ms()) AS end_ms,
        named_gpus(gpu_ids, placement) AS gpus
    FROM attempt_records
    WHERE source = 'table' AND start_ms IS NOT NULL AND (gpu_ids IS NOT NULL OR placement IS NOT NULL)
    QUALIFY count(*) OVER (PARTITION BY cluster, job_id) > 1
)
SELECT own.record, coalesce(
    min(list_min(other.gpus)) FILTER (other.finished AND list_has_any(own.gpus, other.gpus)),
    min(list_min(own.gpus))) AS part
FROM repeated own JOIN repeated other USING (cluster, job_id)
WHERE own.node IS NOT DISTINCT FROM other.node
    AND own.start_ms < other.end_ms AND other.start_ms < own.end_ms
GROUP BY own.record HAVING part > min(list_min(other.gpus));

-- A later row of such a job ends no row that runs on other GPUs.
CREATE OR REPLACE TEMP TABLE parted_jobs AS
SELECT DISTINCT cluster, job_id, true AS parted FROM attempt_records
WHERE rowid IN (SELECT record FROM gpu_parts);
