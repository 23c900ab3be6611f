-- Most jobs have one record, which is their attempt as it stands. The records with `repeated_keys`
-- are added by repeats.sql. `last_day` is the UTC day of an attempt's end, or null if it has none.
CREATE OR REPLACE TEMP TABLE repeated_keys AS
SELECT key FROM (SELECT unnest([id_key, nullif(raw_key, id_key)]) AS key FROM keyed_records)
WHERE key IS NOT NULL GROUP BY key HAVING count(*) > 1;

CREATE OR REPLACE TEMP TABLE attempts AS
WITH lone AS (
    SELECT r.* EXCLUDE (raw_key, import_number) REPLACE (
        coalesce(r.cluster, home.cluster, getvariable('only_cluster')) AS cluster,
        coalesce(finished, end_ms IS NOT NULL) AS finished),
        r.cluster IS NOT NULL AS named
    FROM keyed_records r LEFT JOIN node_homes home ON home.node = r.nodes[1]
    WHERE id_key NOT IN (FROM repeated_keys) AND raw_key NOT IN (FROM repeated_keys)
)
SELECT text_id(concat_ws(chr(31), cluster, coalesce(raw_id, job_id),
        if(start_ms IS NULL, '', coalesce(list_min(nodes), "user", '')),
        coalesce(submit_ms::VARCHAR, ''), coalesce(start_ms::VARCHAR, ''))) AS holder,
    *, false AS apart, true AS lone, end_ms // 86400000 AS last_day,
    overrun_ms(finished, source, start_ms, end_ms, suspended_s, time_limit_s) AS overrun_ms,
    coalesce(end_ms > overrun_ms, false) AS runaway
FROM lone;
