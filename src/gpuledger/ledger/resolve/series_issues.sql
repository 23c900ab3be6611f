-- Series of samples that are of no use, or whose node is a guess.
INSERT INTO node_issues
WITH series_spans AS (
    SELECT series, min(first_ms) AS start_ms, max(last_ms) AS end_ms
    FROM stored_sample_days GROUP BY series
)
FROM (SELECT CASE
        WHEN n.node IS NULL THEN 'host_unmatched'
        WHEN l.lane IS NULL AND s.gpu = 'all' THEN 'host_mean_unused'
        WHEN l.lane IS NULL THEN 'profile_unknown'
        WHEN l.lane NOT IN (SELECT lane FROM lanes) THEN 'one_sample'
        WHEN s.host_guessed AND s.host = n.node AND EXISTS (FROM lanes WHERE infers)
            THEN 'host_guessed'
    END AS code,
    coalesce(s.host, '(none)'),
    if(n.node IS NULL, dawn_ms(), start_ms - day_ms()),
    if(n.node IS NULL, dusk_ms(), end_ms)
FROM stored_series s JOIN series_spans USING (series) JOIN series_nodes n USING (series)
LEFT JOIN lane_series l USING (series))
WHERE code IS NOT NULL;
