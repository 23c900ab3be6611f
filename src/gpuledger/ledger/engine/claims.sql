-- Whose GPU, in each segment: by a label on the samples, else by the job's GPU indices. `lane` is
-- set only by a label. `scheme` says that a claim's slot is the scheduler's number.
CREATE OR REPLACE TEMP TABLE stated_claims AS
WITH tagged AS MATERIALIZED (
    SELECT segment, lane, label, slot, weight, cluster,
        if(is_job_number(label) AND instance = '', 'label', NULL) AS scheme
    FROM labelled JOIN part_lanes USING (device)
), by_label AS MATERIALIZED (
    SELECT segment, holder, slot, lane,
        weight * coalesce(least(1, gpus / sum(weight) OVER (PARTITION BY segment, holder)), 1) AS gpus,
        scheme
    FROM (SELECT DISTINCT segment, holder, gpus, slot, lane, weight, scheme
        FROM tagged JOIN held USING (segment) WHERE list_contains(names, label))
), indexed AS (
    -- Without telemetry, there is no other numbering to mistake.
    SELECT segment, holder, unnest(slots) AS slot, gpus / len(slots) AS gpus,
        if(has_mig IS NULL, NULL, 'index') AS scheme
    FROM held ANTI JOIN by_label USING (segment, holder)
    LEFT JOIN (SELECT node_id, bool_or(instance <> '') AS has_mig, bool_or(instance = 'mean') AS mean
        FROM part_lanes GROUP BY node_id) USING (node_id)
    -- An index does not tell which MIG instance is the job's, nor a GPU's part in its host's mean.
    WHERE (gpus >= len(slots) OR gpus < len(slots) AND has_mig IS NOT true) AND mean IS NOT true
), recorded AS MATERIALIZED (
    FROM by_label
    UNION ALL
    -- A label outranks indices.
    SELECT segment, holder, slot, NULL, gpus, scheme FROM indexed
    ANTI JOIN (SELECT segment, indexed.holder FROM indexed SEMI JOIN by_label USING (segment, slot))
        USING (segment, holder)
), unplaced AS (
    SELECT segment FROM (
        SELECT segment, holder, gpus FROM held WHERE gpus IS NOT NULL
        UNION ALL SELECT segment, holder, -gpus FROM recorded)
    GROUP BY segment, holder HAVING sum(gpus) > 1e-9
)
SELECT *, 'recorded' AS basis FROM recorded
UNION ALL
-- A label that no job record answers to is a holder of its own, unless a recorded job could be
-- on that GPU under another name.
SELECT segment, stable_id([tagged.cluster, label]), slot, lane,
    weight / count(*) OVER (PARTITION BY segment, lane), scheme, if(label = '', 'unnamed', 'inferred')
FROM tagged LEFT JOIN label_spans span USING (lane, label) ANTI JOIN unplaced USING (segment)
ANTI JOIN recorded c ON c.segment = tagged.segment AND c.slot = tagged.slot
    AND coalesce(c.lane, tagged.lane) = tagged.lane
WHERE span.recorded IS NOT true;

CREATE OR REPLACE TEMP TABLE claims AS
WITH numbers AS (
    SELECT *, count(*) OVER (PARTITION BY node_id, scheme, start_ms, cell) AS cell_gpus
    FROM part_numbers
), looked_up AS (
    -- From the scheduler's GPU numbers to the driver's. A claim is moved if its holder has the whole
    -- cell that its number is in: then it holds under every numbering that is left. Else it is
    -- `unproven`, and keeps the scheduler's number.
    SELECT c.*, s.node_id, n.slot AS own_slot,
        coalesce(count(*) OVER (PARTITION BY segment, holder, c.scheme, cell) = cell_gpus, false)
            AS proven
    FROM stated_claims c JOIN segments s USING (segment)
    LEFT JOIN numbers n ON n.node_id = s.node_id AND n.scheme = c.scheme AND n.number = c.slot
        AND n.start_ms <= s.start_ms AND s.start_ms < n.end_ms
), renumbered AS (
    SELECT segment, c.node_id, holder, if(proven, own_slot, c.slot) AS slot,
        if(proven AND c.lane IS NOT NULL, own.lane, c.lane) AS lane, basis, gpus, scheme,
        scheme IS NOT NULL AND NOT proven AS unproven
    FROM looked_up c
    LEFT JOIN part_lanes own ON own.node_id = c.node_id AND own.slot = own_slot AND own.instance = ''
), explained AS (
    -- Use that no label explains may be that of a holder whose label is on another GPU.
    SELECT * REPLACE (
        unproven OR basis = 'unnamed' AND bool_or(unproven) OVER (PARTITION BY segment) AS unproven)
    FROM renumbered c
    QUALIFY basis <> 'unnamed'
        OR bool_or(scheme = 'label' AND NOT c.unproven) OVER (PARTITION BY segment, slot) IS NOT true
), on_lanes AS (
    -- Claims that overlap scale down to the lane, then to the GPU.
    SELECT explained.*, device,
        gpus * if(lane IS NULL, 1, least(1, weight / sum(gpus) OVER same_lane)) AS fitted_gpus,
        lane IS NOT NULL AND count(*) OVER same_lane > 1 AS shares_lane
    FROM explained LEFT JOIN (SELECT lane, device, weight FROM part_lanes) USING (lane)
    WINDOW same_lane AS (PARTITION BY segment, lane, unproven)
)
SELECT segment, holder, coalesce(held_row, -1) AS held_row, slot, coalesce(board, -1) AS board,
    coalesce(c.device, -1) AS device, c.gpus AS claimed_gpus,
    fitted_gpus * least(1, 1 / sum(fitted_gpus) OVER gpu) AS gpus,
    shares_lane OR (count(*) OVER gpu > 1 AND count(c.lane) OVER gpu < count(*) OVER gpu) AS pooled,
    basis = 'recorded' AS named, scheme IS NOT NULL AS numbered, unproven
FROM on_lanes c LEFT JOIN (SELECT segment, holder, held_row FROM held) USING (segment, holder)
LEFT JOIN (SELECT node_id, slot, board FROM part_lanes WHERE device = board) USING (node_id, slot)
WINDOW gpu AS (PARTITION BY segment, slot, unproven)
ORDER BY held_row, holder, segment, slot, device;
