-- Makes the records of one run agree on what repeats.sql matches them by, where a copy lost
-- something or a later import corrects it. Pods have ids of their own, and need none of this.
CREATE OR REPLACE TEMP MACRO conflict(a, b) AS coalesce(a <> b, false);
CREATE OR REPLACE TEMP MACRO disjoint(a, b) AS coalesce(NOT list_has_any(a, b), false);

-- A table's `7.0` was kept as written in format 1.
UPDATE attempt_records SET job_id = job_id[:-3]
WHERE source = 'table' AND regexp_full_match(job_id, '[0-9]+\.0')
    AND job_id[:-3] IN (SELECT job_id FROM attempt_records);

-- `step_ms`: the precision that its times seem to have.
CREATE OR REPLACE TEMP VIEW job_copies AS
WITH records AS (
    SELECT rowid AS record, *, list_sort(nodes) AS place, coalesce(start_ms, submit_ms) AS first_ms,
        if(source = 'table', named_gpus(gpu_ids, placement), NULL) AS own_gpus,
        gcd(gcd(coalesce(submit_ms, 0), coalesce(start_ms, 0)),
            gcd(if(finished, coalesce(end_ms, 0), 0), 60000)) AS divisor_ms
    FROM attempt_records WHERE source NOT IN ('kubernetes', 'kube_state')
)
SELECT *, CASE WHEN divisor_ms = 60000 THEN 60000 WHEN divisor_ms % 1000 = 0 THEN 1000 ELSE 1 END
    AS step_ms
FROM records;

CREATE OR REPLACE TEMP TABLE doubled_ids AS
SELECT cluster, job_id FROM job_copies GROUP BY ALL
HAVING min(step_ms) < max(step_ms) OR min(import_number) < max(import_number)
    OR min(named) < max(named);

CREATE OR REPLACE TEMP VIEW doubled AS FROM job_copies SEMI JOIN doubled_ids USING (cluster, job_id);

-- A copy that lost its seconds takes them back from the original.
CREATE OR REPLACE TEMP MACRO restored(rough, exact, step_ms) AS
    if(abs(rough - exact) < step_ms, exact, rough);

UPDATE attempt_records r
SET submit_ms = restored(r.submit_ms, o.submit_ms, o.step_ms),
    eligible_ms = restored(r.eligible_ms, o.eligible_ms, o.step_ms),
    start_ms = restored(r.start_ms, o.start_ms, o.step_ms),
    end_ms = restored(r.end_ms, o.end_ms, o.step_ms)
FROM (
    SELECT rough.record, rough.step_ms, exact.submit_ms, exact.eligible_ms, exact.start_ms, exact.end_ms
    FROM (SELECT *, unnest([-1, 0]) + first_ms // 60000 AS minute FROM doubled WHERE step_ms > 1) rough
    JOIN doubled exact ON exact.cluster = rough.cluster AND exact.job_id = rough.job_id
        AND exact.first_ms // 60000 = rough.minute
    WHERE exact.step_ms < rough.step_ms AND abs(rough.first_ms - exact.first_ms) < rough.step_ms
        AND (rough.start_ms IS NULL) = (exact.start_ms IS NULL)
        AND NOT disjoint(rough.own_gpus, exact.own_gpus)
        -- Else it is the attempt just before.
        AND coalesce(abs(rough.end_ms - exact.end_ms) < rough.step_ms
            OR exact.end_ms > rough.first_ms, true)
    QUALIFY row_number() OVER (PARTITION BY rough.record ORDER BY exact.step_ms,
        abs(rough.end_ms - exact.end_ms), abs(rough.first_ms - exact.first_ms),
        exact.first_ms, exact.submit_ms, exact.end_ms) = 1
) o WHERE o.record = r.rowid;

-- A record that names no cluster has only been guessed into one. It is another job of the same id
-- unless a named record bears it out.
UPDATE attempt_records SET apart = true WHERE rowid IN (
    WITH pairs AS (
        SELECT u.record,
            coalesce(u.submit_ms = n.submit_ms, false) AS same_submit,
            coalesce(u.start_ms = n.start_ms, false) AS same_start,
            coalesce(u.place = n.place, false) AS same_place,
            conflict(u."user", n."user")::INT + conflict(u.team, n.team)::INT
                + conflict(u.name, n.name)::INT AS other_owner,
            (u.start_ms IS NOT NULL AND n.start_ms IS NOT NULL AND conflict(u.gpus, n.gpus))::INT
                + (u.finished AND n.finished AND conflict(u.end_ms, n.end_ms))::INT AS other_size,
            u.start_ms < coalesce(n.end_ms, dusk_ms())
                AND n.start_ms < coalesce(u.end_ms, dusk_ms()) AS at_once
        FROM doubled u JOIN doubled n USING (cluster, job_id) WHERE NOT u.named AND n.named
    )
    SELECT record FROM pairs GROUP BY record
    HAVING bool_or(at_once OR other_owner > 0) AND NOT bool_or(
        (same_submit OR same_start) AND (other_owner + other_size <= 1
            OR same_submit AND (same_place OR other_owner = 0) OR same_place AND other_size = 0)));

-- Each record with the finished one of the latest import that speaks of the same run.
CREATE OR REPLACE TEMP TABLE corrections AS
WITH pairs AS (
    SELECT old.record, new.record AS new_record, new.import_number,
        new.* EXCLUDE (record, import_number),
        old.end_ms AS old_end_ms, disjoint(old.own_gpus, new.own_gpus) AS other_gpus,
        NOT conflict(old.place[1], new.place[1])
            AND (old.place = new.place OR NOT conflict(old."user", new."user")) AS same_place,
        -- sacct -T cuts a job to the window that was asked for.
        new.source = 'sacct' AND old.source = 'sacct' AND old.finished
            AND new.start_ms >= old.start_ms AND new.end_ms <= old.end_ms
            AND NOT conflict(old.state, new.state) AS is_cut,
        old.start_ms = new.start_ms AND old.named = new.named AND (old.submit_ms = new.submit_ms
            OR (old.end_ms, old.gpus) = (new.end_ms, new.gpus) AND NOT conflict(old.team, new.team)
                AND NOT conflict(old.submit_ms, new.submit_ms)) AS has_moved
    FROM doubled old JOIN doubled new USING (cluster, job_id, apart)
    WHERE new.finished AND new.import_number > old.import_number
        AND NOT conflict(old.raw_id, new.raw_id)
        -- On other GPUs of the node and for another time, it is another part of the job.
        AND NOT (disjoint(old.own_gpus, new.own_gpus) AND NOT conflict(old.place, new.place)
            AND (old.start_ms, old.end_ms) IS DISTINCT FROM (new.start_ms, new.end_ms))
        AND (old.start_ms = new.start_ms OR NOT conflict(old.submit_ms, new.submit_ms)
            AND old.start_ms < new.end_ms AND new.start_ms < coalesce(old.end_ms, old.start_ms))
)
FROM pairs WHERE same_place OR has_moved
QUALIFY row_number() OVER (PARTITION BY record
    ORDER BY import_number DESC, same_place DESC NULLS LAST, other_gpus, start_ms, end_ms DESC, place) = 1;

-- The old record stays, to fill what the new one leaves blank.
UPDATE attempt_records r
SET submit_ms = coalesce(c.submit_ms, r.submit_ms), start_ms = c.start_ms, end_ms = c.end_ms,
    nodes = coalesce(c.nodes, r.nodes), "user" = coalesce(c."user", r."user"),
    placement = if(conflict(list_sort(r.nodes), c.place) OR other_gpus, NULL, r.placement),
    gpu_ids = if(other_gpus, NULL, r.gpu_ids)
FROM corrections c WHERE c.record = r.rowid AND c.source = 'table';

UPDATE attempt_records r SET end_ms = c.end_ms
FROM (SELECT new_record, max(old_end_ms) AS end_ms FROM corrections WHERE is_cut GROUP BY ALL) c
WHERE c.new_record = r.rowid;
