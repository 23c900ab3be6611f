"""Each function takes its command's options, and gives its command's answer."""

import gc
import inspect
import json
import shlex
from dataclasses import MISSING, fields
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

import gpuledger
from gpuledger.api.call import in_keywords
from gpuledger.cli import command_line
from gpuledger.plan.ladder.command import Pricing, Trying, Use
from gpuledger.plan.serve.command import Options as Serving
from gpuledger.plan.train.command import Options as Training
from gpuledger.render import forms
from tests import training_logs
from tests.billing.forecast.test_what_to_add import DAY, HOUR, T, mornings
from tests.commands import prepared, run, write
from tests.explain.simulator import Run
from tests.ledger.serving.test_services import T0
from tests.plan.serve.test_service import NAME, replica
from tests.plan.stand_in import FACTS, standing_in

pytestmark = [pytest.mark.xdist_group("api"), pytest.mark.filterwarnings("ignore::UserWarning")]

FUNCTIONS = [name for name in gpuledger.__all__ if name.islower() and name != "page"]
OF_THE_TERMINAL = {"format", "output", "server", "full"}


def words_of(name):
    return name.removesuffix("_files").split("_")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_keywords_and_their_defaults_are_the_commands(name):
    command = command_line
    for word in words_of(name):
        command = command.get_command(None, word)
    context = command.make_context(name, [], resilient_parsing=True)
    options = {
        one.opts[0].lstrip("-").replace("-", "_"): context.params[one.name] or None
        for one in command.params
        if one.name not in OF_THE_TERMINAL
    }
    options |= {"focus": None} if name == "bill" else {}  # there, a --format
    parameters = inspect.signature(getattr(gpuledger, name)).parameters.values()

    assert {
        p.name: None if p.default is p.empty else p.default or None for p in parameters
    } == options
    assert all(p.annotation is not p.empty for p in parameters)
    # These refuse an option that is not at its default, so they must know it too.
    kinds = {
        "plan_train": [Training],
        "plan_serve": [Serving],
        "plan_ladder": [Use, Pricing, Trying],
    }
    for field in (field for kind in kinds.get(name, ()) for field in fields(kind)):
        assert field.default is not MISSING and (field.default or None) == options[field.name]


@prepared
def site():
    """The mornings of `test_what_to_add`, of which the first job is idle."""
    jobs, nodes, *_ = mornings()
    lines = jobs.read_text().splitlines()
    teams = ["team", *(("nlp", "<b>vision")[number % 2] for number in range(len(lines) - 1))]
    write(jobs, *map(",".join, zip(lines, teams, strict=True)))
    readings = (
        f"{at},n1,{gpu},0,70" for at in range(T + HOUR, T + 4 * HOUR + 1, 300) for gpu in range(8)
    )
    samples = write("samples.csv", "time,node,gpu,gpu_util,power_w", *readings)
    write(
        "gpuledger.yaml",
        "rates: [{reserved: 2}]",
        "electricity: {price_per_kwh: 0.1, co2_kg_per_kwh: 0.3}",
        "budgets: [{team: nlp, amount: 1000, per: month}]",
    )
    write("fifo.yaml", "name: fifo")
    write("runs.csv", "gpu,gpus,layers,hidden,heads", "h100,8,12,768,12", "h100,0,12,768,12")
    write("served.csv", "model,gpu,input_len,output_len,concurrency", "llama-3-8b,h100,100,10,4")
    return gpuledger.import_files([jobs, nodes, samples], covers=(T, T + 7 * DAY)).to_pylist()


def commands_document(*arguments):
    with mock.patch("gpuledger.cli.output.show_document") as show:
        outcome = (
            run(*arguments, "--format", "json") if "--format" not in arguments else run(*arguments)
        )
    assert outcome.code == 0, outcome.err
    return show.call_args.args[0]


def plain(value):
    """Floats to nine digits, and times as the CSV has them."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(plain, value)]
    if isinstance(value, date):
        return value.isoformat().replace("+00:00", "Z")
    return float(f"{value:.9g}") if isinstance(value, float) else value


def assert_same(table, document):
    header = forms.as_text(document, "csv").partition("\n")[0].split(",")
    rows = [{name: row.get(name) for name in header} for row in document.rows()]
    page = gpuledger.page(table)

    assert type(table) is pa.Table
    assert (table.column_names, len(table) > 0) == (header, True)
    assert plain(table.to_pylist()) == plain(rows)
    assert plain(page.json) == plain(json.loads(forms.as_text(document, "json")))
    assert page.warnings == list(document.warnings or ())
    assert "<b>vision" not in page.html


H = timedelta(hours=1)
LLAMA = {"model": "llama-3-8b", "gpu": "h100"}
SAME = {
    "report --by team --where queue=unknown --start 2026-03-05 --compare 2026-03-02..2026-03-05": {
        "by": "team",
        "where": {"queue": "unknown"},
        "start": date(2026, 3, 5),
        "compare": (datetime(2026, 3, 2), "2026-03-05"),
    },
    "job 00 --rate 2.5": {"job_id": "00", "rate": Decimal("2.5")},
    "job --where team=nlp": {"where": {"team": "nlp"}},
    "findings --top 5 --rate 3": {"top": np.int64(5), "rate": np.float64(3)},
    "sql 'SELECT job FROM jobs ORDER BY 1'": {"query": "SELECT job FROM jobs ORDER BY 1"},
    "bill --by team,job --share use --invoice 3000.10": {
        "by": ["team", "job"],
        "share": "use",
        "invoice": 3000.1,
    },
    "bill --items": {"items": True},
    "bill --format focus": {"focus": True},
    "budgets --end 2026-03-08": {"end": date(2026, 3, 8)},
    "energy --by day": {"by": "day"},
    "forecast --horizon 180d --growth 30% --on-demand 4": {
        "horizon": timedelta(days=180),
        "growth": 0.3,
        "on_demand": 4,
    },
    "replay --policy fifo.yaml": {"policy": Path("fifo.yaml")},
    "plan buy --on-demand 4 --p95-wait 1h": {"on_demand": 4, "p95_wait": H},
    "plan buy --price 500k-700k --gpus 8 --on-demand 4 --utilization 70% --years 4": {
        "price": (500e3, 700e3),
        "gpus": 8,
        "on_demand": "$4",
        "utilization": 0.7,
        "years": 4,
    },
    "plan train --model llama-3-8b --gpu h100 --gpus 16 --tokens 15T --layout tp=2,pp=1 --rate 2.5 "
    "--fails-every 9h --cost staff=2M-3M": {
        **LLAMA,
        "gpus": 16,
        "tokens": 15e12,
        "layout": {"tp": 2, "pp": 1},
        "rate": 2.5,
        "fails_every": 9 * H,
        "cost": {"staff": ("2M", 3e6)},
    },
    "plan train --cases runs.csv": {"cases": "runs.csv"},
    "plan serve --model llama-3-8b --requests 2/s --input-tokens 1k --output-tokens 99 --itl 40ms "
    "--gpu h100=2.50": {
        "model": "llama-3-8b",
        "requests": "2/s",
        "input_tokens": 1000,
        "output_tokens": 99,
        "itl": timedelta(milliseconds=40),
        "gpu": {"h100": 2.5},
    },
    "plan serve --cases served.csv": {"cases": Path("served.csv")},
    "plan size --flops 1e24 --mfu 35% --rate 2": {"flops": 1e24, "mfu": 0.35, "rate": 2},
    "plan ladder --knowledge 2M --changes 7d --queries 100k/mo --rate 2 --setup rag=20k": {
        "knowledge": 2e6,
        "changes": timedelta(weeks=1),
        "queries": "100k/mo",
        "rate": 2,
        "setup": {"rag": 20_000},
    },
}


@pytest.mark.parametrize("line", SAME, ids=lambda line: line[:24])
def test_python_values_give_the_commands_answer(site, line):
    words = shlex.split(line)
    function = getattr(gpuledger, "_".join(words[: 1 + (words[0] == "plan")]))
    assert_same(function(**SAME[line]), commands_document(*words))


def test_explain_gives_the_commands_answer():
    Run().write(Path("traces"), [0, 1])
    with pytest.warns(UserWarning, match="2 of 4 ranks are traced"):
        table = gpuledger.explain(Path("traces"), compare="traces/*.json", rate=2)
    assert_same(table, commands_document("explain", "traces", "--compare", "traces", "--rate", 2))


def test_the_planners_give_the_commands_answers_about_what_ran():
    jobs = write("served.csv", "job_id,gpus,gpu_model,start,end", f"1,1,H100,{T0},{T0 + 3 * HOUR}")
    files = [jobs, write("m.jsonl", *replica(1))]
    table = gpuledger.plan_serve(files, service=NAME)
    assert_same(table, commands_document("plan", "serve", *files, "--service", NAME))

    jobs = training_logs.jobs((7, 0, 4 * HOUR, "COMPLETED"))
    files, layout = [jobs, training_logs.samples("n7", 0, 4 * HOUR, 100, 0.15)], "pp=1,cp=1,tp=1"
    table = gpuledger.plan_train(files, job=7, layout=layout)
    assert_same(table, commands_document("plan", "train", *files, "--job", 7, "--layout", layout))
    assert (table["job_id"][0].as_py(), table["best_rank"].type) == ("7", pa.int64())


def test_a_trial_gives_the_commands_table_and_warns_if_it_stops(monkeypatch):
    monkeypatch.setattr(
        "gpuledger.plan.trial.results.Tried.latency_s", lambda *_: 0.5
    )  # timed anew
    write("handbook/cluster.md", "The scheduler runs on the node zephyr.")
    write("questions.csv", "question,answer", *(f'{q},"{a}"' for q, a in FACTS.items()))
    with standing_in() as server:
        given = {"documents": "handbook", "questions": "questions.csv", "endpoint": server.url}
        with pytest.warns(UserWarning, match="not complete"):
            gpuledger.plan_ladder(**given, api_model="ours:8b", max_cost=0)
        gpuledger.plan_ladder(**given, api_model="ours:8b")
        table = gpuledger.plan_ladder(**given, api_model="ours:8b")  # from the saved answers
        options = [word for name, value in given.items() for word in (f"--{name}", value)]
        assert_same(table, commands_document("plan", "ladder", *options, "--api-model", "ours:8b"))


def test_an_import_counts_its_records(site):
    assert site[0] == {"file": "jobs.csv", "format": mock.ANY, "records": 30}
    stated = gpuledger.import_files(covers=(T, T + 8 * DAY))
    assert (len(stated), stated.schema.types) == (0, [pa.string(), pa.string(), pa.int64()])


@pytest.mark.parametrize(
    ("name", "keywords", "types"),
    [
        ("findings", {}, {"jobs": pa.int64(), "cost": pa.float64(), "node": pa.string()}),
        ("energy", {}, {"team": pa.string(), "idle_co2_kg": pa.float64()}),
        ("bill", {"by": "job"}, {"amount": pa.decimal128(38, 2), "job_user": pa.string()}),
        ("bill", {"items": True}, {"shared": pa.bool_(), "window_end": pa.timestamp("ms", "UTC")}),
        ("bill", {"focus": True}, {"BilledCost": pa.decimal128(38, 2)}),
    ],
)
def test_a_result_without_rows_has_the_same_columns(site, name, keywords, types):
    function = getattr(gpuledger, name)
    with pytest.warns(UserWarning):
        empty = function(where={"team": "nobody"}, **keywords)

    assert (len(empty), empty.schema) == (0, function(**keywords).schema)
    assert {column: empty.schema.field(column).type for column in types} == types


def test_a_list_without_jobs_has_the_same_columns(site):
    none, some = (gpuledger.job(where={"team": team}) for team in ("nobody", "nlp"))
    assert (len(none), len(some), none.schema) == (0, 15, some.schema)


def test_a_period_is_closed_and_reopened(site):
    week = {"start": T, "end": T + 7 * DAY}
    closed = gpuledger.bill(**week, close=True, statements="statements")
    assert sum(closed["amount"].to_pylist()) == 8 * 168 * 2
    assert len([*Path("statements").glob("*.html")]) >= 2
    with pytest.warns(UserWarning, match="is closed"):
        assert gpuledger.bill(**week, rate=9) == closed
    (row,) = gpuledger.bill(**week, reopen=True).to_pylist()
    assert (row["closed_at"], type(row["was_closed_at"])) == (None, datetime)


def test_replay_writes_its_files_and_leaves_the_cycle_collector_on(site):
    table = gpuledger.replay(policy=["fifo.yaml"], jobs_out="out.csv")
    assert table["p95_wait_s"].to_pylist()[-1] == 9 * HOUR
    assert (len(Path("out.csv").read_text().splitlines()), gc.isenabled()) == (31, True)


def test_a_forecast_with_no_gpus_in_hand_reads_no_jobs_to_replay(site):
    with mock.patch("gpuledger.replay.more_gpus.read_workload") as read:
        table = gpuledger.forecast("jobs.csv", rate=2)
    assert (read.called, table.schema.field("time").type) == (False, pa.timestamp("ms", "UTC"))


@pytest.mark.parametrize(
    ("name", "keywords", "says"),
    [
        ("plan_buy", {"price": 5e5}, "`price` does not say how many GPUs it buys\nAdd `gpus`"),
        ("plan_buy", {"utilization": 70}, "utilization='70' is over 100%"),
        ("plan_buy", {"on_demand": -1}, "on_demand='-1' is negative"),
        ("plan_buy", {"on_demand": float("nan")}, "on_demand='nan' is not a price"),
        ("plan_buy", {"restart": 600}, "restart='600' is not a length of time"),
        ("plan_buy", {"restart": None}, "restart=None is not a value"),
        ("plan_train", {"method": "dora"}, "method='dora' is unknown\nUse full, lora, qlora."),
        ("plan_train", {**LLAMA, "gpus": True}, "gpus='True' is not a count"),
        ("plan_train", {**LLAMA, "gpus": 2.5}, "gpus='2.5' is not a whole number"),
        ("plan_train", {"cases": "x.csv", "start": T}, "so `start` does not apply"),
        ("plan_ladder", {"target": 0.9}, "`target` belongs to a trial"),
        ("bill", {"close": "no"}, "close='no' is not a switch"),
        ("bill", {"focus": "no"}, "focus='no' is not a switch"),
        ("job", {"job_id": 1, "slurm": "no"}, "slurm='no' is not a switch"),
        ("plan_train", {**LLAMA, "gpus": [64, 128]}, "`gpus` takes one value"),
        ("plan_train", {}, "model='llama-3-70b', gpus=1024, gpu='h100', tokens='15T'"),
        ("plan_train", {"model": {"hidden_size": 8}}, "Save its configuration"),
        ("report", {"start": 2026}, "'2026' is not a time"),
        ("report", {"end": H}, "is not a time"),
        ("report", {"where": "team=nlp"}, "`where` is not a mapping"),
        ("report", {"where": {"team": ["nlp", np.nan]}}, "cannot choose a team of nan"),
        ("report", {"files": pa.table({"a": [1]})}, "takes a path, not a value of type Table"),
        ("report", {"config": {"rate": 2}}, "`config` takes a path"),
        ("findings", {"top": 0}, "top=0 is not a count"),
        ("report", {"month": "2026-03", "end": T}, "`month` and `start` or `end` both set"),
    ],
)
def test_an_error_names_the_keyword(name, keywords, says):
    with pytest.raises(gpuledger.InputError) as caught:
        getattr(gpuledger, name)(**keywords)
    assert says in str(caught.value) == f"{caught.value.cause}\n{caught.value.cure}"


@pytest.mark.parametrize(
    ("text", "reworded"),
    [
        ("Use --where job=ID.", "Use where={'job': 'ID'}."),
        ("Give --rate 2.50, or --p95-wait 1h.", "Give rate=2.50, or p95_wait='1h'."),
        ("--rate '--where' is not a price", "rate='--where' is not a price"),
        ("Run `gpuledger report --rate 2`, or:\n  gpuledger bill --rate 2", None),
        ("Run sacct with --allusers on 'a--rate' and '--rate'.", None),
    ],
)
def test_only_the_functions_own_flags_are_reworded(text, reworded):
    assert in_keywords(text, {"where", "rate", "p95_wait"}) == (reworded or text)
