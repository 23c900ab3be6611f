-- The stretches in which a lane may be a holder's. They are `certain` by a label, by proven
-- numbers, or as the job has all that is left of the node; never when shared. The scheduler does
-- not say when a job was suspended, so nothing of such a job's is certain.

-- Jobs that can only be on GPUs which no other job is known to have, all of which report. That is
-- not so of a pod, which may share another's.
CREATE OR REPLACE TEMP TABLE confined AS
SELECT segment, holder, held.gpus >= greatest(listed_gpus, seen_gpus) AS whole_node
FROM held JOIN segments USING (segment, node_id)
JOIN (SELECT node_id, count(DISTINCT slot) AS seen_gpus, bool_or(instance <> '') AS has_mig
    FROM part_lanes GROUP BY ALL) USING (node_id)
JOIN (SELECT holder, source, suspended_s FROM owners) USING (holder)
LEFT JOIN (SELECT DISTINCT segment, holder, true AS numbered FROM shares WHERE unproven)
    USING (segment, holder)
WHERE NOT estimated AND NOT coalesce(suspended_s > 0, false)
    AND segment NOT IN (SELECT segment FROM unseen_gpus)
    AND (whole_node OR (numbered OR source IN ('sacct', 'scontrol'))
        AND seen_gpus >= listed_gpus AND NOT has_mig);

CREATE OR REPLACE TEMP TABLE pool_lanes AS
SELECT segment, node_id, holder, round(shares.gpus, 9) AS gpus, lane,
    confined.holder IS NOT NULL AND NOT whole_node AS confined
FROM (SELECT segment, holder, gpus FROM shares WHERE slot IS NULL) shares
JOIN segments USING (segment) JOIN part_lanes USING (node_id)
LEFT JOIN confined USING (segment, holder)
ANTI JOIN (SELECT segment, lane FROM lane_shares GROUP BY ALL HAVING sum(fraction) > 1 - 1e-9)
    USING (segment, lane)
ANTI JOIN absent_lanes USING (segment, lane);

-- The stretches in which a job has `gpus` of these lanes, unknown which.
CREATE OR REPLACE TEMP TABLE pool_stretches AS
WITH pools AS (
    SELECT segment, holder, gpus, list(lane ORDER BY lane) AS lanes FROM pool_lanes WHERE confined
    GROUP BY ALL
), islands AS (
    SELECT *, segment - row_number() OVER (PARTITION BY holder, gpus, lanes ORDER BY segment) AS island
    FROM pools JOIN segments USING (segment)
)
SELECT node_id, holder, gpus, lanes, min(start_ms) AS start_ms, max(end_ms) AS end_ms
FROM islands GROUP BY node_id, holder, gpus, lanes, island;

CREATE OR REPLACE TEMP TABLE own_lanes AS
SELECT l.segment, shares.holder, l.lane, round(fraction * weight, 9) AS gpus,
    (named OR confined.holder IS NOT NULL) AND NOT pooled
        AND shares.holder NOT IN (SELECT holder FROM owners WHERE suspended_s > 0) AS certain
FROM lane_shares l JOIN shares USING (share)
JOIN part_lanes lanes ON lanes.lane = l.lane
LEFT JOIN confined ON confined.segment = l.segment AND confined.holder = shares.holder
WHERE fraction > 0
UNION ALL
SELECT segment, holder, lane, gpus / count(*) OVER (PARTITION BY segment, holder), false
FROM pool_lanes WHERE NOT confined;

CREATE OR REPLACE TEMP TABLE own_stretches AS
WITH islands AS (
    SELECT *, segment - row_number() OVER (
        PARTITION BY holder, lane, gpus, certain ORDER BY segment) AS island
    FROM (SELECT * REPLACE (if(certain, gpus, 0) AS gpus) FROM own_lanes) JOIN segments USING (segment)
)
SELECT lane, holder, gpus, certain, min(start_ms) AS start_ms, max(end_ms) AS end_ms
FROM islands GROUP BY lane, holder, gpus, certain, island;

-- A numbering may have changed since it was proven, so work on a GPU that no job holds may be that
-- of any job placed by its numbers. Readings lag, so a GPU's first free minutes are left out.
INSERT INTO own_stretches
WITH numbered AS (
    SELECT DISTINCT segment, holder FROM shares
    WHERE shares.numbered AND segment NOT IN (SELECT segment FROM shares WHERE slot IS NULL)
), free AS (
    SELECT lane, holder, start_ms, end_ms,
        segment - row_number() OVER (PARTITION BY holder, lane ORDER BY segment) AS island
    FROM numbered JOIN segments USING (segment)
    JOIN (SELECT node_id, lane FROM part_lanes) USING (node_id)
    ANTI JOIN lane_shares USING (segment, lane)
)
SELECT lane, holder, 0, false, min(start_ms) + 120000, max(end_ms) - 1
FROM free GROUP BY lane, holder, island;
