-- Where its GPUs were, from the best evidence that accounts for all of them.
CREATE OR REPLACE TEMP TABLE placed AS
WITH by_record AS (
    SELECT holder, place.node, sum(coalesce(place.gpus, len(place.indices))) AS gpus,
        list_sort(list_distinct(flatten(list(place.indices)))) AS slots
    FROM (SELECT holder, unnest(placement) AS place FROM located_runs) GROUP BY ALL
), by_averages AS (
    SELECT holder, average.node, count(*) AS gpus, list_sort(list(average.gpu)) AS slots
    FROM (SELECT holder, unnest(averages) AS average, nodes FROM located_runs)
    WHERE list_contains(nodes, average.node) GROUP BY ALL
), labelled AS (
    SELECT holder, node, sum(weight) AS gpus
    FROM (SELECT DISTINCT holder, node, lane, weight FROM label_attempts
        WHERE start_ms < last_ms AND first_ms <= end_ms)
    JOIN located_runs runs USING (holder) WHERE runs.nodes[1] IS NULL OR list_contains(runs.nodes, node)
    GROUP BY ALL
), by_labels AS (
    -- A job of unknown nodes is where its labels are; GPUs that they miss stay unplaced.
    SELECT holder, node, labelled.gpus * least(1, runs.gpus / sum(labelled.gpus) OVER job) AS gpus
    FROM labelled JOIN located_runs runs USING (holder)
    WINDOW job AS (PARTITION BY holder)
    QUALIFY runs.nodes[1] IS NULL OR abs(sum(labelled.gpus) OVER job - runs.gpus) < 1e-6
), unlabelled AS (
    SELECT holder, any_value(runs.gpus) - sum(by_labels.gpus) AS gpus
    FROM by_labels JOIN located_runs runs USING (holder) GROUP BY holder
), evidence AS (
    SELECT 1 AS grade, * FROM by_record
    UNION ALL BY NAME SELECT 2 AS grade, * FROM by_averages
    UNION ALL BY NAME SELECT 3 AS grade, * FROM by_labels
    UNION ALL BY NAME SELECT 3 AS grade, * FROM unlabelled WHERE gpus > 1e-6
), complete AS (
    SELECT evidence.* FROM evidence JOIN located_runs runs USING (holder)
    QUALIFY runs.gpus IS NULL
        OR abs(sum(evidence.gpus) OVER (PARTITION BY holder, grade) - runs.gpus) < 1e-6
)
SELECT holder, node, gpus, slots, count(*) OVER (PARTITION BY holder, grade) AS node_count
FROM complete QUALIFY grade = min(grade) OVER (PARTITION BY holder);
