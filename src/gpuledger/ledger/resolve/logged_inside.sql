-- A log written inside a job begins and ends with a job, give or take two minutes, and numbers
-- the GPUs that it sees from 0. A node's own exporter also reports while no job runs.
UPDATE lanes SET logged_inside = true WHERE node_id IN (
    SELECT node_id FROM (
        SELECT node_id, min(start_ms) AS first_ms, max(end_ms) AS last_ms FROM lanes GROUP BY node_id
        HAVING coalesce(max(try_cast(slot AS INT)) < count(DISTINCT slot), true))
    JOIN holdings USING (node_id) GROUP BY node_id
    HAVING bool_or(first_ms BETWEEN start_ms - 120000 AND end_ms)
        AND bool_or(last_ms BETWEEN start_ms AND end_ms + 120000));
