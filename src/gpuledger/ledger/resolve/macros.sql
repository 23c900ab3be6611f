-- As stable_id of a list, and quicker.
CREATE TEMP MACRO text_id(text) AS (md5_number_lower(text) >> 1)::BIGINT;

-- Records can bear on each other only if they share this key, of their job id or raw id. It rises
-- with a scheduler's numbers, so that files of other times need not be read. Jobs that are named by
-- their rows (unnamed_jobs.sql) change their ids, and so all have one key.
CREATE TEMP MACRO id_key(id) AS coalesce(
    try_cast(split_part(id, '_', 1) AS UINTEGER)::BIGINT * 16777216
        + if(contains(id, '_'), (hash(id) % 16777216)::BIGINT, 0),
    if(starts_with(id, 'row-'), -1, (hash(replace(id, '.0', '')) >> 1)::BIGINT));

-- A runaway record never got its end: the job "runs" far past its limit, or for over a year. This
-- is the moment from which it is one, or null. A pod that was seen running did run.
CREATE TEMP MACRO overrun_ms(finished, source, start_ms, end_ms, suspended_s, limit_s) AS if(
    finished OR source IN ('kubernetes', 'kube_state') AND end_ms IS NOT NULL, NULL,
    start_ms + 1000 * (coalesce(suspended_s, 0)
        + if(limit_s > 0, limit_s + greatest(3600, limit_s / 10), 365 * 86400)));

-- The GPUs that a record names, or null.
CREATE TEMP MACRO named_gpus(gpu_ids, placement) AS nullif(coalesce(gpu_ids, flatten(list_transform(
    placement, lambda place: list_transform(place.indices, lambda gpu: place.node || ':' || gpu)))), []);
