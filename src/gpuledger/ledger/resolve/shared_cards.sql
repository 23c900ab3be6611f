-- A Kubernetes node with no labels offers shares of cards under the name of whole ones. That shows
-- where it offers a multiple of the cards in its telemetry, and pods held more than those at once.
-- Telemetry of just the cards that some pods used can never meet the second test. A pod that asks for
-- several speaks for whole cards, since more slices give it no more of one.
CREATE TEMP TABLE shared_cards AS
WITH seen AS (
    SELECT cluster, node, count(DISTINCT slot) AS cards FROM lanes GROUP BY ALL
    HAVING bool_and(instance = '')
        AND coalesce(max(try_cast(slot AS INT)) < count(DISTINCT slot), true)
), offering AS (
    SELECT cluster, node, any_value(cards) AS cards, max(gpus) AS units
    FROM node_records JOIN seen USING (cluster, node) WHERE gpus > 0 GROUP BY ALL
    HAVING bool_and(gpu_model IS NULL AND gpu_units IS NOT DISTINCT FROM gpus
        AND gpus > cards AND gpus % cards = 0) AND min(gpus) = max(gpus)
), pods AS (
    SELECT a.cluster, node, gpus, start_ms, coalesce(end_ms, dusk_ms()) AS end_ms
    FROM known_runs a JOIN offering o ON o.cluster = a.cluster AND o.node = a.nodes[1]
    WHERE source IN ('kubernetes', 'kube_state') AND start_ms IS NOT NULL
), held AS (
    SELECT cluster, node, sum(change) OVER (PARTITION BY cluster, node ORDER BY time_ms) AS held
    FROM (SELECT cluster, node, start_ms AS time_ms, gpus AS change FROM pods
        UNION ALL SELECT cluster, node, end_ms, -gpus FROM pods)
)
SELECT DISTINCT cluster, node, cards, units FROM offering JOIN held USING (cluster, node)
ANTI JOIN (FROM pods WHERE gpus > 1) USING (cluster, node) WHERE held > cards;

UPDATE node_records n SET gpus = cards FROM shared_cards s
WHERE s.cluster = n.cluster AND s.node = n.node AND n.gpus > 0;

UPDATE outage_records o SET gpus = gpus * cards / units FROM shared_cards s
WHERE s.cluster = o.cluster AND s.node = o.node;
