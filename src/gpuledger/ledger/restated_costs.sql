-- One month of `stored_costs`, less what later exports replace. Each account and billing period
-- goes by itself. Nothing in a file says whether it is another part of an export or another version
-- of it, but only a version charges for the same things at the same time again.
CREATE OR REPLACE TEMP TABLE cost_files AS
WITH files AS (
    -- A month's tax or fee does not show that a file covers all that month.
    SELECT hash(account, billing_period) AS bill, coalesce(import_number, 0) AS batch, file_id,
        max(read_ns) AS read_ns, max(folder) AS folder, bool_or(kind = 'machine') AS has_machines,
        coalesce(min(start_ms) FILTER (is_use), min(start_ms)) AS start_ms,
        coalesce(max(end_ms) FILTER (is_use), max(end_ms)) AS end_ms
    FROM (SELECT *, kind = 'machine' OR end_ms - start_ms <= 25 * hour_ms() AS is_use
        FROM stored_costs)
    GROUP BY ALL
), reaches AS (
    -- A month-to-date export grows at its end, so of folders or files that come together and begin
    -- alike, the shorter is the older. The rest count in the order in which they were named.
    SELECT *, min(read_ns) OVER of_folder AS folder_ns,
        if(min(start_ms) OVER of_folder = min(start_ms) OVER of_import,
            max(end_ms) OVER of_folder, max(end_ms) OVER of_import) AS folder_end_ms,
        if(start_ms = min(start_ms) OVER of_folder, end_ms, max(end_ms) OVER of_folder) AS reach_ms
    FROM files WINDOW of_import AS (PARTITION BY bill, batch),
        of_folder AS (PARTITION BY bill, batch, folder)
)
SELECT bill, batch, file_id, start_ms, end_ms, has_machines, row_number() OVER (
    ORDER BY batch, folder_end_ms, folder_ns, reach_ms, read_ns, file_id, bill) AS file
FROM reaches QUALIFY count(*) OVER (PARTITION BY bill) > 1;

-- A row goes by its costliest line.
CREATE OR REPLACE TEMP VIEW filed_costs AS
SELECT c.*, bill, batch, file, has_machines, hash(bill, kind, resource) AS payee,
    hash(payee, string_split(sku, ' ')[-1]) AS line
FROM stored_costs c LEFT JOIN cost_files f ON f.bill = hash(account, billing_period)
    AND f.batch = coalesce(import_number, 0) AND f.file_id = c.file_id;

-- Charges are compared hour by hour, so that an hourly export can replace a daily one. They weigh
-- by their money, and machines' alone where a file has any, as the others are summed too coarsely.
CREATE OR REPLACE TEMP VIEW charged_hours AS
SELECT bill, batch, file, payee, line, sku, start_ms,
    if(kind = 'machine' OR NOT has_machines, abs(effective) + 1e-9, 0)
        / ceil((end_ms - start_ms) / hour_ms()) AS weight,
    unnest(range(start_ms, least(end_ms, start_ms + getvariable('longest_ms')), hour_ms())) AS at_ms
FROM filed_costs WHERE file IS NOT NULL;

CREATE OR REPLACE TEMP TABLE cost_hours AS
SELECT * EXCLUDE (payee, sku) FROM charged_hours JOIN (
    SELECT hash(payee, each) AS line, at_ms, min(file) AS first_file, max(file) AS last_file
    FROM (SELECT payee, at_ms, file, unnest(string_split(sku, ' ')) AS each FROM charged_hours)
    GROUP BY ALL) USING (line, at_ms);

CREATE OR REPLACE TEMP TABLE standing_costs AS
WITH sharing AS (
    SELECT DISTINCT h.bill, h.batch, h.file, last_file, f.batch AS last_batch
    FROM cost_hours h JOIN cost_files f ON f.file = last_file WHERE last_file > h.file
), rivals AS (
    -- The times in which a file may be replaced: by itself, and together with all of its import.
    SELECT s.file, s.file AS unit, f.start_ms, f.end_ms
    FROM sharing s JOIN cost_files f ON f.file = last_file
    UNION
    SELECT own.file, -1 - s.batch, f.start_ms, f.end_ms
    FROM (SELECT DISTINCT bill, batch, last_batch FROM sharing WHERE last_batch > batch) s
    JOIN cost_files own USING (bill, batch)
    JOIN cost_files f ON f.bill = s.bill AND f.batch = last_batch
), weights AS (
    SELECT h.bill, h.file, at_ms, sum(weight) AS weight,
        sum(weight) FILTER (last_file > h.file) AS charged_later,
        sum(weight) FILTER (f.batch > h.batch) AS imported_later,
        sum(weight) FILTER (first_file < h.file) AS charged_before
    FROM cost_hours h JOIN cost_files f ON f.file = last_file GROUP BY ALL
), replaced AS (
    -- Where most of its money is charged again, it goes whole, with the charges that were withdrawn.
    SELECT r.* FROM rivals r JOIN cost_files USING (file) SEMI JOIN (
        SELECT bill, unit FROM (
            SELECT DISTINCT w.*, unit FROM weights w JOIN rivals USING (file)
            WHERE start_ms <= at_ms AND at_ms < end_ms)
        GROUP BY ALL HAVING 2 * sum(if(unit < 0, imported_later, charged_later)) > sum(weight)
    ) USING (bill, unit)
), restating AS (
    -- Such a file may be but one of many new parts, so it replaces just the charges that it has.
    SELECT file FROM weights w
    WHERE EXISTS (FROM cost_files f
        WHERE f.bill = w.bill AND f.file < w.file AND start_ms <= at_ms AND at_ms < end_ms)
    GROUP BY file HAVING 2 * sum(charged_before) > sum(weight)
), repeated AS (
    SELECT file, line, start_ms FROM cost_hours
    WHERE last_file > file AND last_file IN (FROM restating)
), copied AS (
    -- The very same charge counts once, however little else two files have in common.
    SELECT file, line, start_ms, terms FROM filed_costs WHERE file IS NOT NULL
    QUALIFY file < max(file) OVER (PARTITION BY payee, sku, start_ms, end_ms, terms, effective)
)
SELECT kind, resource, c.start_ms, end_ms, c.terms, effective, billed, machine, c.file, c.line,
    coalesce(import_number, 0) AS batch
FROM filed_costs c ANTI JOIN repeated USING (file, line, start_ms)
ANTI JOIN copied d ON d.file = c.file AND d.line = c.line AND d.start_ms = c.start_ms
    AND d.terms IS NOT DISTINCT FROM c.terms
WHERE NOT EXISTS (FROM replaced r
    WHERE r.file = c.file AND c.start_ms < r.end_ms AND r.start_ms < c.end_ms);

DROP TABLE cost_hours;
