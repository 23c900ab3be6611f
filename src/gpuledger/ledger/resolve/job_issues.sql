-- What is doubtful in the records of single jobs, by kind, subject and time.
CREATE OR REPLACE TABLE new_doubts AS
SELECT if(runaway, 'runaway', 'no_start') AS code, job_id AS subject, dawn_ms() AS start_ms,
    dusk_ms() AS end_ms, id_key, last_day
FROM attempts WHERE runaway OR start_ms IS NULL AND duration_s > 0
UNION ALL
SELECT 'records_differ', job_id, d.start_ms, d.end_ms, id_key, last_day
FROM differing_records d JOIN attempts USING (holder)
UNION ALL
SELECT 'attempts_missing', job_id, min(start_ms), max(coalesce(end_ms, dusk_ms())), id_key,
    max(last_day)
FROM new_holders WHERE id_key IN (SELECT id_key FROM attempts WHERE restarts > 0)
GROUP BY job_key, job_id, id_key HAVING max(restarts) >= count(*)
UNION ALL
SELECT if(end_ms IS NULL, 'no_end', 'ended_by_span'), job_id, start_ms, coalesce(end_ms, dusk_ms()),
    id_key, last_day
FROM attempts
WHERE start_ms IS NOT NULL AND last_day IS NULL AND NOT runaway AND gpus IS DISTINCT FROM 0
UNION ALL
SELECT CASE WHEN shards > 0 THEN 'shards_unknown'
        WHEN source IN ('kubernetes', 'kube_state') THEN 'pod_gpus_unknown'
        WHEN gpus_untyped THEN 'gres_unknown' ELSE 'gpus_unknown' END,
    job_id, start_ms, coalesce(end_ms, dusk_ms()), id_key, last_day
FROM attempts WHERE holder IN (SELECT holder FROM new_holdings WHERE gpus IS NULL)
UNION ALL
SELECT 'no_nodes', job_id, h.start_ms, h.end_ms, h.id_key, h.last_day
FROM new_holdings h JOIN attempts USING (holder) WHERE h.node IS NULL AND getvariable('has_devices');
