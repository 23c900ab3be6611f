"""`gpuledger sql`: its views against the other commands, and what it must refuse."""

import csv
import io
import re
from pathlib import Path

import duckdb
import pytest
from pytest import approx

import gpuledger
from gpuledger.query.answer import sealed
from gpuledger.query.views import Views
from tests.commands import answer, prepared, run, write

pytestmark = pytest.mark.xdist_group("sql")

T0 = 1_772_409_600  # Monday 2026-03-02, midnight UTC
HOUR = 3600
MANUAL = Path(__file__).parents[2] / "docs" / "sql.md"


def write_files():
    """Job 1 runs over midnight in Berlin, job 2 idles, and job 3 never starts."""
    return (
        write(
            "jobs.csv",
            "job_id,team,user,gpus,submit,start,end,nodes,gpu_indices,state",
            f"1,nlp,ann,1,{T0 + 20 * HOUR},{T0 + 21 * HOUR},{T0 + 25 * HOUR},n1,0,COMPLETED",
            f"2,=cmd,bob,1,{T0 + 21 * HOUR},{T0 + 21 * HOUR},{T0 + 25 * HOUR},n2,0,COMPLETED",
            f"3,nlp,ann,4,{T0 + 22 * HOUR},,,,,PENDING",
        ),
        write("nodes.csv", "node,gpus,gpu_model", "n1,2,H100 SXM", "n2,1,A100 SXM 80GB"),
        write(
            "samples.csv",
            "time,node,gpu,utilization,power_w,tensor_active",
            *(
                f"{T0 + 21 * HOUR + second},{cells}"
                for second in range(600, 4 * HOUR + 1, 600)
                for cells in ("n1.example.org,0,62.5,410,0.25", "n2,0,0,55,")
            ),
        ),
    )


@pytest.fixture
def files():
    return write_files()


@prepared
def in_store():
    answer("import", *write_files())


def rows(query, *arguments):
    return answer("sql", query, *arguments)["rows"]


def report_rows(*arguments):
    return list(csv.DictReader(io.StringIO(run("report", *arguments, "--format=csv").out)))


def number(cell):
    return approx(float(cell), abs=1e-9) if cell else None


@pytest.mark.parametrize("rates", ["rate: 2", "rates: [{gpu_model: H100, reserved: 3}]"])
@pytest.mark.parametrize("by", [(), ("team",), ("gpu_model", "day")])
def test_sums_over_the_ledger_are_the_reports(in_store, rates, by):
    write("gpuledger.yaml", rates, "timezone: Europe/Berlin")
    expected = report_rows(*(f"--by={key}" for key in by))
    amounts = [name for name in expected[0] if name.endswith(("_gpu_hours", "_cost", "_kwh"))]
    columns = ", ".join([*by, *(f"sum({name}) AS {name}" for name in amounts)])
    found = rows(f"SELECT {columns} FROM ledger GROUP BY ALL")
    assert {
        tuple(row[key] or "(no job)" for key in by): [row[n] for n in amounts] for row in found
    } == {
        tuple(row[key].lstrip("'") for key in by): [number(row[n]) for n in amounts]
        for row in expected
    }


def test_the_ledger_has_the_reports_columns_and_its_keys(in_store):
    described = {row["column_name"] for row in rows("DESCRIBE ledger")}
    keys = [
        "team",
        "user",
        "project",
        "queue",
        "kind",
        "state",
        "gpu_model",
        "node",
        "cluster",
        "job",
        "day",
        "week",
    ]
    last = "account", "namespace", "qos", "month", "department", "capacity_type", "instance_type"
    assert described == {*report_rows()[0], *keys, "job_key", *last}


def test_an_unknown_cost_is_never_summed_as_zero(files):
    write("gpuledger.yaml", "rates: [{gpu_model: H100, reserved: 3}]")
    query = """
        WITH t AS (SELECT team, SUM(l."allocated_cost" + 0) AS ü FROM ledger l GROUP BY team)
        SELECT (SELECT sum(ü) FROM t) AS nested,
            (SELECT sum(allocated_cost) OVER (ORDER BY day) FROM ledger LIMIT 1) AS running,
            sum(allocated_cost) FILTER (WHERE team = 'nlp') AS nlp, -- sum(allocated_cost)
            sum(coalesce(allocated_cost, 0)) AS known, sum(DISTINCT allocated_cost),
            sum(allocated_gpu_hours) AS held, 'sum(allocated_cost)' AS text
        FROM ledger"""
    assert rows(query, *files) == [
        {
            "nested": None,
            "running": None,
            "nlp": approx(12),
            "known": approx(12),
            "sum(DISTINCT allocated_cost)": None,
            "held": approx(8),
            "text": "sum(allocated_cost)",
        }
    ]


@pytest.mark.parametrize("alias", ["AS c", "c", 'AS "c"'])
def test_an_unknown_cost_stays_so_under_another_name(in_store, alias):
    write("gpuledger.yaml", "rates: [{gpu_model: H100, reserved: 3}]")
    inner = f"SELECT round(allocated_cost, 2) {alias}, energy_kwh AS e FROM ledger"
    (row,) = rows(f"SELECT sum(d) AS cost, sum(e) AS kwh FROM (SELECT c AS d, e FROM ({inner}))")
    assert row == {"cost": None, "kwh": approx(4 * (0.410 + 0.055))}


def test_jobs(files):
    query = """
        SELECT job, started, ended, wait_s, run_s, requested_gpus, attempts, nodes, held
        FROM jobs LEFT JOIN (SELECT job_key, sum(allocated_gpu_hours) held FROM ledger GROUP BY 1)
            USING (job_key)
        WHERE team = 'nlp' ORDER BY job"""
    ran, waits = (list(row.values()) for row in rows(query, *files))
    start, end = "2026-03-02T21:00:00Z", "2026-03-03T01:00:00Z"
    assert ran == ["1", start, end, HOUR, 4 * HOUR, 1, 1, ["n1"], approx(4)]
    assert waits == ["3", None, None, None, None, 4, 0, None, None]
    assert rows("SELECT job FROM jobs", *files, "--end=2026-03-02T20:30Z") == [{"job": "1"}]


@pytest.mark.parametrize("stored", [False, True])
def test_samples_are_in_real_units_under_their_nodes_names(files, in_store, stored):
    query = """
        SELECT node, gpu, gpu_model, min(time), count(*), avg(utilization), avg(power_w),
            avg(tensor_active), (SELECT count(*) FROM samples)
        FROM samples GROUP BY ALL ORDER BY node"""
    window = "--start=2026-03-02T22:00Z", "--end=2026-03-03T00:00Z"
    found = rows(query, *(() if stored else files), *window)
    assert [list(row.values()) for row in found] == [
        ["n1", "0", "H100 SXM", "2026-03-02T22:10:00Z", 12, 62.5, 410, 0.25, 24],
        ["n2", "0", "A100 SXM 80GB", "2026-03-02T22:10:00Z", 12, 0, 55, None, 24],
    ]


def test_views_without_rows(files):
    assert rows("SELECT count(*) n FROM samples, findings", files[0]) == [{"n": 0}]
    assert run("sql", "SELECT job, team FROM jobs WHERE false", files[0], "--format=csv").out == (
        "job,team\n"
    )


def test_findings_are_those_of_the_command(files):
    expected = answer("findings", *files, "--rate=2")["findings"]
    found = rows("SELECT kind, job_id, cost FROM findings", *files, "--rate=2")
    assert {"kind": "idle_holder", "job_id": "2", "cost": approx(8)} in found
    assert found == [{name: one[name] for name in found[0]} for one in expected]


def test_only_the_views_that_a_query_reads_are_worked_out(files, monkeypatch):
    for name in ("ledger", "samples", "findings"):
        monkeypatch.delattr(Views, name)
    query = "WITH findings AS (FROM jobs) SELECT count(*) AS samples, 'ledger' AS l FROM findings"
    assert rows(query, *files) == [{"samples": 3, "l": "ledger"}]


def test_the_table_csv_and_python_agree(files):
    query = """SELECT team, min(started) AS first, sum(run_s) / 7 AS s,
        list(job ORDER BY job) AS ids FROM jobs GROUP BY team ORDER BY team"""
    arguments = "sql", query, *files, "--timezone=Europe/Berlin"
    assert [re.split(r"  +", line) for line in run(*arguments).out.splitlines()] == [
        ["team", "first", "s", "ids"],
        ["=cmd", "2026-03-02 22:00:00", "2,057.14", '["2"]'],
        ["nlp", "2026-03-02 22:00:00", "2,057.14", '["1", "3"]'],
    ]
    first, _ = csv.DictReader(io.StringIO(run(*arguments, "--format=csv").out))
    assert (first["team"], first["first"]) == ("'=cmd", "2026-03-02T21:00:00Z")
    assert gpuledger.sql(query, files)["s"].to_pylist() == approx([4 * HOUR / 7] * 2)


def test_every_type_has_a_json_form():
    query = """SELECT 1 / 0 AS a, 1.5 AS a, sum(2) AS b, INTERVAL 2 HOUR AS c,
        DATE '2026-03-02' AS d, {'x': [1]} AS e, 'ab'::BLOB AS f"""
    assert rows(query) == [
        {"a": None, "a_1": 1.5, "b": 2, "c": 7200, "d": "2026-03-02", "e": {"x": [1]}, "f": "6162"}
    ]


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("", "the query is empty"),
        ("SELEC 1", "syntax error"),
        ("SELECT teem FROM ledger", '"team"'),
        ("FROM legder", "The views are ledger, jobs, samples and findings"),
        ("SELECT 'a'::INT", "Could not convert"),
        ("SELECT 1; SELECT 2", "more than one statement"),
        ("PIVOT ledger ON kind USING sum(idle_cost)", "List its columns"),
        ("FROM ledger", "gpuledger import"),
    ],
)
def test_errors_give_the_cause(query, said):
    outcome = run("sql", query)
    assert (outcome.code, outcome.out) == (2, "")
    assert said in outcome.err


REACHING_OUT = [
    "FROM 'private.csv'",
    "FROM read_text('private.csv')",
    "FROM read_blob('*.csv')",
    "FROM glob('*')",
    "FROM query('FROM ''private.csv''')",
    "COPY (SELECT 1) TO 'private.csv'",
    "COPY (SELECT 1) TO 'new.csv'",
    "EXPORT DATABASE 'new'",
    "ATTACH 'new.db'",
    "INSTALL './private.duckdb_extension'",
    "LOAD './private.duckdb_extension'",
    "SET enable_external_access = true",
    "RESET lock_configuration",
    "SET temp_directory = 'new'",
    "FROM enable_logging(storage := 'file', storage_path := 'new')",
    "FROM enable_profiling(save_location := 'new.json', format := 'json')",
]


@pytest.mark.parametrize("query", [*REACHING_OUT, "DROP VIEW ledger", "SELECT 1; ATTACH 'new.db'"])
def test_a_query_reaches_no_file_and_changes_nothing(query):
    private = write("private.csv", "word", "confidential")
    outcome = run("sql", query)
    assert outcome.code == 2
    assert "confidential" not in outcome.out + outcome.err
    assert (private.read_text(), list(Path().glob("new*"))) == ("word\nconfidential\n", [])


@pytest.mark.parametrize("query", REACHING_OUT)
def test_duckdb_itself_refuses(query):
    write("private.csv", "word", "confidential")
    with sealed("UTC") as connection, pytest.raises(duckdb.Error, match=r"disabled|locked"):
        connection.execute(query).fetchall()
    assert not list(Path().glob("new*"))


def test_the_manuals_examples_run(in_store):
    reference = MANUAL.parent / "reference" / "sql.md"
    examples = re.findall(r"```sql\n(.+?)```", MANUAL.read_text() + reference.read_text(), re.S)
    examples += re.findall(r'(?m)^gpuledger sql "([^"]+)"$', MANUAL.read_text())
    assert len(examples) > 5
    for query in examples:
        assert rows(query, "--rate=2"), query


def test_a_view_that_has_been_worked_out_keeps_its_comments(in_store):
    query = """SELECT comment, (SELECT count(*) FROM jobs) AS jobs FROM duckdb_columns
        WHERE table_name = 'jobs' AND column_name = 'attempts'"""
    assert rows(query) == [{"comment": "How many times it started.", "jobs": 3}]
