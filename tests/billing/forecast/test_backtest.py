from zoneinfo import ZoneInfo

import numpy as np
import pytest

from benchmarks import forecast_backtest
from gpuledger.billing.forecast.methods import backtest, pattern, same_as_last_week, slots_from
from gpuledger.billing.forecast.outlook import project


def slots(weeks):
    return np.arange(168 * weeks) % 168


def office(slot):
    return np.where((slot < 120) & (slot % 24 >= 9) & (slot % 24 < 17), 30.0, 10.0)


@pytest.mark.parametrize("method", [pattern, same_as_last_week])
def test_office_hours_stay_put_when_the_clocks_change(method):
    local = slots_from(1772409600000, 168 * 5, ZoneInfo("Europe/Berlin"))  # from 2 March 2026
    assert method(office(local[: 168 * 3]), local) == pytest.approx(
        office(local[168 * 3 :]), abs=0.2
    )


def test_last_week_is_used_where_it_wins():
    week = np.random.default_rng(1).uniform(0, 50, 168)
    result = project(np.tile(week, 3), slots(4))
    assert (result.method, result.backtest.errors["same_as_last_week"]) == ("same_as_last_week", 0)
    assert result.ahead == pytest.approx(week)


def test_the_error_is_a_share_of_demand():
    test = backtest(np.repeat([10.0, 20.0], 168), slots(2))
    assert (test.origins, test.errors["same_as_last_week"], test.coverage) == (1, 0.5, None)


def test_the_interval_holds_four_noisy_hours_in_five():
    gpus = office(slots(8)) + np.random.default_rng(2).normal(50, 5, 168 * 8)
    test = backtest(gpus, slots(8))
    assert test.winner == "pattern"
    assert 0.75 < test.coverage < 0.87


def test_coverage_shows_a_jump_that_no_past_miss_foretold():
    assert backtest(np.repeat([10.0, 10.0, 90.0], 168), slots(3)).coverage == 0


def test_the_documented_errors_on_helios(public_data):
    teams, local = forecast_backtest.earth(public_data / "traces")
    test = backtest(teams.sum(0), local)
    assert test.errors == pytest.approx({"pattern": 0.181, "same_as_last_week": 0.194}, abs=5e-4)
    assert test.coverage == pytest.approx(0.88, abs=5e-3)
