-- What is doubtful in the records of nodes and their samples, by kind, subject and time.
CREATE TEMP TABLE node_issues (code, subject, start_ms, end_ms) AS
SELECT 'cards_shared', node, dawn_ms(), dusk_ms() FROM shared_cards
UNION ALL
SELECT 'slices_assumed', node, min(start_ms), max(end_ms) FROM held_nodes
WHERE slices_assumed GROUP BY node
UNION ALL
SELECT 'label_unrecorded', label, min(first_ms), max(last_ms) FROM label_spans
WHERE NOT recorded AND cluster IN (SELECT cluster FROM job_spans) GROUP BY label
UNION ALL
SELECT 'holders_inferred', node, min(start_ms), max(end_ms) FROM lanes WHERE infers GROUP BY node
UNION ALL
SELECT 'capacity_' || basis, node, start_ms, end_ms FROM capacity
WHERE basis <> 'listed' AND gpus > 0
UNION ALL
SELECT 'gpus_unseen', node, min(l.start_ms), max(l.end_ms)
FROM lanes l JOIN capacity c USING (node_id, node) WHERE instance <> 'mean'
GROUP BY node_id, node HAVING count(DISTINCT slot) < min(nullif(c.gpus, 0))
UNION ALL
SELECT 'listings_differ', node, dawn_ms(), dusk_ms() FROM node_records
GROUP BY cluster, node, seen_ms, from_ms HAVING count(DISTINCT gpus) > 1
UNION ALL
SELECT 'model_differs', node, start_ms, end_ms FROM capacity WHERE contradicted
UNION ALL
SELECT 'cluster_unclear', node, dawn_ms(), dusk_ms() FROM node_records
WHERE cluster = '' AND node IN (SELECT node FROM mentioned_nodes WHERE cluster IS NOT NULL)
UNION ALL
SELECT 'outage_unmatched', node, start_ms, end_ms FROM downtime
WHERE node_id NOT IN (SELECT node_id FROM capacity)
UNION ALL
SELECT 'model_unknown', c.gpu_model, c.start_ms, c.end_ms
FROM capacity c JOIN models ON models.spelling = c.gpu_model
WHERE NOT in_catalog AND c.gpus > 0 AND NOT contains(c.gpu_model, ' + ')
UNION ALL
SELECT DISTINCT 'no_jobs', cluster, dawn_ms(), dusk_ms()
FROM (SELECT cluster FROM capacity WHERE gpus > 0
    UNION SELECT cluster FROM downtime WHERE NOT EXISTS (FROM job_spans)
        AND NOT EXISTS (FROM inferred_holders))
WHERE cluster NOT IN (
        SELECT cluster FROM job_spans WHERE has_dates
        UNION SELECT cluster FROM lanes UNION SELECT cluster FROM recorded)
    -- An empty list of jobs says that there were none.
    AND NOT (getvariable('jobs_given') AND NOT EXISTS (FROM job_spans));
