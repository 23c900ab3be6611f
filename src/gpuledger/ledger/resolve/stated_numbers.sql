-- The GPU numbers that the scheduler gave out, on nodes that have telemetry. They come by two
-- schemes: a job's indices, and the GPU on whose samples a prolog had the job's id put. A pod's
-- label, or that of a MIG instance, is placed by UUID and needs no proof.
CREATE TEMP TABLE stated_numbers AS
SELECT node_id, 'index' AS scheme, slots AS numbers, start_ms, end_ms FROM holdings
WHERE slots IS NOT NULL AND node_id IN (SELECT node_id FROM lanes)
UNION ALL
SELECT lanes.node_id, 'label', list(slot), first_ms, last_ms
FROM label_spans JOIN lanes USING (lane) WHERE is_job_number(label) AND instance = ''
GROUP BY lanes.node_id, label, first_ms, last_ms;
