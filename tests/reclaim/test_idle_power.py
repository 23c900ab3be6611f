"""What a GPU's power says of its rest, and what is done when much of a cluster looks idle."""

import pytest

from tests.commands import answer, run, write
from tests.reclaim.site_files import IDLE, WORK, Site, always, at, between


def on_model(model, site):
    jobs, samples = site.files()
    samples.write_text(samples.read_text().replace("H100 SXM", model))
    return jobs, samples


def freed(result):
    return {action["job_id"] for action in result["actions"] if action["reclaimed_at"]}


@pytest.mark.parametrize(
    ("model", "resting_w", "warm_w"),
    [("Tesla T4", 27, 40), ("A40", 110, 160), ("A10", 58, 85), ("L40", 82, 125)],
)
def test_a_model_that_rests_above_a_quarter_of_its_rating_is_judged(model, resting_w, warm_w):
    site = Site().add("rests", always((0, resting_w))).add("warm", always((0, warm_w)))
    result = answer("reclaim", *on_model(model, site), "--backtest")
    assert freed(result) == {"rests"}
    assert result["unjudged_causes"]["contradictory"] == pytest.approx(0.5, abs=0.01)


def test_a_resting_draw_is_learnt_from_a_job_that_worked_afterwards_or_is_configured():
    write("gpuledger.yaml", "gpus: [{name: X1, power_w: 150}]")
    site = Site().add("rests", always((0, 58)))
    result = answer("reclaim", *on_model("X1", site), "--backtest")
    assert (freed(result), "`resting_w`" in str(result)) == (set(), True)

    write("gpuledger.yaml", "gpus: [{name: X1, power_w: 150, resting_w: 55}]")
    assert freed(answer("reclaim", *on_model("X1", site), "--backtest")) == {"rests"}

    write("gpuledger.yaml", "gpus: [{name: X1, power_w: 150}]")
    site.add("stops", between(0, 120, (95, 140), (0, 56)))  # or its reading sticks
    assert freed(answer("reclaim", *on_model("X1", site), "--backtest")) == set()

    site.add("pauses", between(121, 180, (0, 56), (95, 140)))
    assert freed(answer("reclaim", *on_model("X1", site), "--backtest")) == {"rests", "stops"}


def test_zero_watts_count_in_no_mean():
    site = Site().add("job", between(0, 180, (95, 0), WORK))
    jobs, samples = site.files()
    samples.write_text(samples.read_text().replace("energy_j", "unread"))
    assert answer("job", "job", jobs, samples)["gpus"][0]["mean_power_w"] == pytest.approx(600)


def test_a_back_test_names_why_time_went_unjudged():
    site = Site().add("works", always(WORK)).add("zeros", always((0, 0)))
    site.add("hot", always((0, 600))).add("frozen", always(IDLE), frozen_from=0)
    site.add("dark", between(0, 180, IDLE, None), between(0, 180, IDLE, None))
    site.add("pooled", always(WORK), spare=[always(IDLE)], indices=False)
    causes = ("no_power", "contradictory", "frozen", "missing", "pooled")
    result = answer("reclaim", *site.files(), "--backtest")
    assert result["unjudged_causes"] == pytest.approx(dict.fromkeys(causes, 1 / 7), abs=0.005)
    assert sum(result["unjudged_causes"].values()) == pytest.approx(result["unjudged_share"])
    assert "14.2% because power is not reported" in run("reclaim", *site.files(), "--backtest").out


@pytest.mark.parametrize(("reading", "stops"), [(WORK, False), ((0, ""), True), (None, True)])
def test_only_judged_jobs_make_an_idle_share_plausible(reading, stops):
    site = Site().add("large", *[always(reading)] * 8)
    for number in range(6):
        site.add(f"job{number}", between(0, 99, WORK, IDLE))
    assert len(freed(answer("reclaim", *site.files(), "--backtest"))) == (0 if stops else 6)
    stopped = answer("reclaim", *site.files(), "--end", at(200))["stopped"]
    assert ["6 jobs, with 100% of the judged GPUs" in text for text in stopped] == [True] * stops
