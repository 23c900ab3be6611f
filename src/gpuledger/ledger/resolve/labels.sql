-- When each label was first and last seen on a lane. `recorded`: a job record of about that
-- time answers to it, so it is no holder of its own.
CREATE TABLE label_attempts AS
SELECT span.*, lanes.node, lanes.weight, job.holder, job.id_key, job.start_ms, job.end_ms
FROM lane_labels span JOIN lanes USING (lane)
JOIN attempt_names job ON job.cluster = lanes.cluster AND job.label = span.label
WHERE job.start_ms < span.last_ms + day_ms() AND span.first_ms < job.end_ms + day_ms();

CREATE TABLE label_spans AS
SELECT span.*, lanes.node_id, lanes.cluster, matched.lane IS NOT NULL AS recorded
FROM lane_labels span JOIN lanes USING (lane)
LEFT JOIN (SELECT DISTINCT lane, label FROM label_attempts) matched USING (lane, label);
