"""Generated runs with one planted cause each, against the simulator's own account."""

import json

import pytest

from tests.commands import answer, run
from tests.explain.simulator import BEGAN_S, GEMM_US, SIZE, Run

FP32 = "float", "ampere_sgemm_128x64_nn", 2500
SLOW = {"speeds": {2: 1.6}}
PIPELINE = {"stages": 4, "micro_batches": 4, "layers": 1}
PLANTED = {
    "fp32": ("math", {"gemm": FP32}),
    "elementwise": ("memory", {"add_us": 400}),
    "checkpointing": ("recompute", {"recompute": True}),
    "checkpointing, the host far ahead": ("recompute", {"recompute": True, "lead_us": 9000}),
    "slow link": ("network", {"transfer_us": 1500}),
    "slow GPU": ("straggler", SLOW),
    "slow GPU, numbered calls": ("straggler", SLOW | {"numbers_calls": True}),
    "slow GPU, old trace": ("straggler", SLOW | {"names_groups": False, "marks_steps": False}),
    "slow GPU in a tensor group": ("straggler", SLOW | {"ranks": 8, "tensor": 2}),
    "pipeline": ("pipeline", PIPELINE),
    "two pipelines": ("pipeline", PIPELINE | {"ranks": 8}),
    "pipeline, old trace": ("pipeline", PIPELINE | {"names_groups": False}),
    "pageable batch": ("copies", {"copy_us": 1200}),
    "slow loader": ("data", {"loader_us": 2000}),
    "slow Python": ("host", {"gap_us": 400}),
}


def by_cause(result):
    return {one["cause"]: one for one in result["causes"]}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_cause_is_named_first_and_every_cause_is_sized(name):
    cause, plan = PLANTED[name]
    simulated = Run(**plan)
    result = answer("explain", simulated.write("traces"))
    truth, shares = simulated.shares(), {one["cause"]: one["share"] for one in result["causes"]}
    assert truth[cause] > 0.1
    assert result["causes"][0]["cause"] == cause
    assert shares == pytest.approx({one: truth.get(one, 0) for one in shares}, abs=0.005)
    assert (len(shares), sum(shares.values())) == (9, pytest.approx(1))
    assert result["slowest_rank"] == (2 if cause == "straggler" else None)
    for rank in result["ranks"]:
        assert sum(rank["time_ms"].values()) == pytest.approx(rank["span_ms"])


def test_a_slow_gpu_is_named_with_why_and_its_gain_is_the_whole_wait():
    result = answer("explain", Run(**SLOW).write("traces"))
    late = by_cause(result)["straggler"]
    assert "wait for rank 2" in late["evidence"] and "more on math" in late["evidence"]
    healthy = answer("explain", Run().write("healthy"))
    assert late["gain_share"] == pytest.approx(1 - healthy["step_ms"] / result["step_ms"], abs=0.02)


def test_ranks_that_are_late_in_turn_name_no_slowest():
    result = answer("explain", Run(steps=8, takes_turns=2000).write("traces"))
    assert (result["causes"][0]["cause"], result["slowest_rank"]) == ("straggler", None)


def test_one_rank_shows_no_straggler_and_says_so():
    simulated = Run(**SLOW)
    result = answer("explain", simulated.write("traces", [0]))
    causes, truth = by_cause(result), simulated.ranks[0].truth
    figures = ("share", "gpu_hours", "cost", "cost_per_day", "step_ms", "gain_share", "gain_cost")
    assert {causes["straggler"][name] for name in figures} == {None}
    assert causes["straggler"]["measured"] is False
    exposed = (truth["straggler"] + truth["network"]) / truth.total()
    assert causes["network"]["share"] == pytest.approx(exposed, abs=0.005)
    assert result["slowest_rank"] is None
    assert any("One rank shows no straggler" in text for text in result["missing"])


def test_collectives_pair_up_where_a_trace_starts_late_on_a_clock_an_hour_off():
    simulated = Run(steps=6, marks_steps=False, **SLOW)
    folder = simulated.write("traces")
    trace = simulated.trace(1, began_s=BEGAN_S + 3600)
    first = next(event for event in trace["traceEvents"] if event["name"].startswith("nccl"))
    trace["traceEvents"].remove(first)
    (folder / "rank1.pt.trace.json").write_text(json.dumps(trace))
    result = answer("explain", folder)
    assert result["slowest_rank"] == 2
    expected = simulated.shares()["straggler"]
    assert by_cause(result)["straggler"]["share"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("steps", [1, 3])
def test_gains_and_mfu_count_the_wait_for_the_first_batch(steps):
    """The span holds one wait fewer than steps, but the run pays for all."""
    slow = answer("explain", Run(ranks=1, steps=steps, loader_us=4000).write("slow"), "--rate", 1)
    mended = answer("explain", Run(ranks=1, steps=steps, loader_us=2).write("mended"))
    data, saved = by_cause(slow)["data"], 1 - mended["step_ms"] / slow["step_ms"]
    assert data["share"] < saved - 0.05
    assert (data["gain_share"], data["cost_per_day"] / 24) == pytest.approx(
        (saved, saved), abs=0.01
    )
    assert data["step_ms"] == pytest.approx(4, abs=0.01)
    assert slow["mfu"] == pytest.approx(18 * 2 * SIZE**3 / slow["step_ms"] / 989e9, rel=0.01)
    assert data["mfu_without"] == pytest.approx(mended["mfu"], rel=0.02)
    assert "The largest loss is data" in run("explain", "slow").said


def test_the_gpu_that_a_trace_names_wins_over_another_that_is_stated():
    folder = Run(ranks=1).write("traces")
    own, stated = answer("explain", folder), answer("explain", folder, "--gpu", "a100")
    assert (stated["mfu"], stated["ranks"]) == (own["mfu"], own["ranks"])
    assert "--gpu is not used" in stated["warnings"][0]


def test_flops_that_the_math_kernels_had_no_time_for_give_no_mfu():
    folder = Run(ranks=1, gap_us=4000).write("traces", gpuledger={"flops_per_step": 12e12})
    result = answer("explain", folder)  # 12 ms at peak speed, in steps of 20 ms with 3.6 of math
    assert (result["mfu"], "no MFU is given" in result["warnings"][-1]) == (None, True)


def test_speeds_are_set_against_the_peak_and_the_link():
    result = answer("explain", Run(transfer_us=300).write("traces"))
    product, (collective,) = result["multiplications"][0], result["collectives"]
    tflops = 2 * SIZE**3 / GEMM_US / 1e6
    assert (product["shape"], product["problem"]) == ("4096×4096×4096", None)
    assert product["share_of_peak"] == pytest.approx(tflops / 989, rel=0.01)
    # 20 MB cross a ring of four 1.5 times in 300 µs, on NVLink of 450 GB/s.
    assert collective["bus_gb_s"] == pytest.approx(100, rel=0.01)
    assert (collective["link"], collective["link_gb_s"], collective["per_step"]) == ("node", 450, 2)
    assert "far below its link" in by_cause(result)["network"]["action"]
    too_fast = answer("explain", Run(ranks=16, transfer_us=20, tensor=8).write("wide", [0]))
    assert {one["share_of_link"] for one in too_fast["collectives"]} == {None}


def test_the_meter_gives_mfu_money_and_the_plans_prediction():
    shape = {"layers": 2, "hidden": 1024, "heads": 8, "kv_heads": 8, "head_dim": 128}
    shape |= {"ffn": 4096, "vocab": 32000}
    noted = {"shape": shape, "seq_len": 1024, "tokens_per_step": 16384, "flops_per_step": 8e12}
    result = answer("explain", Run(recompute=True).write("traces", gpuledger=noted), "--rate", 2)
    again = by_cause(result)["recompute"]
    assert result["mfu"] == pytest.approx(8e12 / 4 / result["step_ms"] / 989e9, rel=0.001)
    assert again["mfu_without"] == pytest.approx(result["mfu"] / (1 - again["share"]))
    assert again["cost_per_day"] == pytest.approx(again["share"] * 4 * 24 * 2)
    span_hours = sum(rank["span_ms"] for rank in result["ranks"]) / 3.6e6
    assert sum(one["cost"] for one in result["causes"]) == pytest.approx(2 * span_hours)
    planned = answer(
        *("plan", "train", "--model", "llama-3-8b@1024", "--gpus", 4, "--gpu", "h100"),
        *("--batch", 16, "--layout", "tp=4,pp=1,cp=1,ep=1,recompute=full"),
    )
    stated = answer("explain", "traces", "--model", "llama-3-8b@1024", "--layout", "tp=4")
    assert stated["prediction"]["mfu"] == pytest.approx(planned["layouts"][0]["mfu"])
    assert result["prediction"]["layout"]["recompute"] == "full"
    assert again["predicted_share"] > 0 and by_cause(result)["data"]["predicted_share"] is None


def test_an_earlier_trace_stands_beside_it_in_every_form():
    before, after = Run(loader_us=2000).write("before"), Run().write("after")
    result = answer("explain", after, "--compare", before)
    assert result["comparison"]["causes"][0]["cause"] == "data"
    assert result["comparison"]["step_ms"] - result["step_ms"] == pytest.approx(1.99, abs=0.05)
    assert result["comparison"]["causes"][0]["step_ms"] == pytest.approx(2, abs=0.01)
    assert "and took 6.2 ms: 32% less" in run("explain", after, "--compare", before).said
    assert "earlier_share" in run("explain", after, "--compare", before, "--format", "csv").out


def test_the_page_draws_its_pictures_and_keeps_names_as_text():
    folder = Run(**PIPELINE).write("traces")
    path = folder / "rank0.pt.trace.json"
    path.write_text(path.read_text().replace("Pageable", "<script>"))
    page = run("explain", folder, "--format", "html", "--rate", 2).out
    assert "<script>" not in page
    assert all(words in page for words in ("From peak to achieved", "Step 11", 'class="lanes"'))
    assert page.count('<path style="fill: var(--pipeline)"') == 4
