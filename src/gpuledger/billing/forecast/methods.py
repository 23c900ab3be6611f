"""Two ways to say what an hourly series will do next.

`slots` holds the hour of the local week, from Monday 00:00, of each past and then each future hour.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float64]
Slots = NDArray[np.int64]
Method = Callable[[Series, Slots], Series]

DAY, WEEK = 24, 168
RECENT = 8 * WEEK
# Jobs that run now are still there for a while.
_HALF_LIFE_HOURS = 24


def slots_from(start_ms: int, hours: int, zone: ZoneInfo) -> Slots:
    """The hour of the local week, from Monday 00:00, of each of these hours."""
    times = (datetime.fromtimestamp(start_ms / 1000 + 3600 * hour, zone) for hour in range(hours))
    return np.array([time.weekday() * DAY + time.hour for time in times], np.int64)


def same_as_last_week(past: Series, slots: Slots) -> Series:
    """A method. `slots` are those of each past hour and then of each hour to forecast."""
    by_slot = np.full(WEEK, past[-WEEK:].mean())
    # Two weeks, the later over the earlier: a change of the clocks skips an hour.
    for first in (max(len(past) - 2 * WEEK, 0), max(len(past) - WEEK, 0)):
        by_slot[slots[first : len(past)]] = past[first:]
    return by_slot[slots[len(past) :]]


def pattern(past: Series, slots: Slots) -> Series:
    """Last week's level, the usual shape of a week, and the present departure from them, fading."""
    before, after = slots[: len(past)][-RECENT:], slots[len(past) :]
    shape = _usual_shape(past[-RECENT:], before)
    plain = past[-RECENT:] - shape[before]
    level = plain[-WEEK:].mean()
    fading = 0.5 ** (np.arange(1, len(after) + 1) / _HALF_LIFE_HOURS)
    ahead: Series = np.maximum(level + shape[after] + (plain[-1] - level) * fading, 0)
    return ahead


METHODS: dict[str, Method] = {"pattern": pattern, "same_as_last_week": same_as_last_week}


def means_by(keys: Slots, values: Series, size: int) -> Series:
    """Zero for a key that has no values."""
    sums = np.bincount(keys, values, size).astype(np.float64)
    return sums / np.maximum(np.bincount(keys, minlength=size), 1)


def _usual_shape(past: Series, slots: Slots) -> Series:
    """The hours of a day, and as much of each weekday's own shape as repeats from week to week."""
    weeks = len(past) // WEEK
    if weeks:
        by_week = past[-weeks * WEEK :].reshape(weeks, WEEK)
        swings, slots = (by_week - by_week.mean(1, keepdims=True)).ravel(), slots[-weeks * WEEK :]
    else:
        swings = past - past.mean()
    daily = np.tile(means_by(slots % DAY, swings, DAY), 7)
    if weeks < 2:
        return daily
    rest = swings - daily[slots]
    weekly = means_by(slots, rest, WEEK)
    by_chance = (rest - weekly[slots]).var() / (weeks - 1)
    repeats = max(1 - by_chance / weekly.var(), 0) if weekly.var() > 1e-12 else 0
    return daily + repeats * weekly


INTERVAL = 0.8
TAILS = ((1 - INTERVAL) / 2, (1 + INTERVAL) / 2)
_MOST_ORIGINS = 84
_LEADS = ((0, DAY), (DAY, WEEK))


@dataclass(frozen=True)
class Backtest:
    """How well each method forecast the past from what came before it."""

    origins: int  # one a day, each forecasting the week after it
    errors: dict[str, float]  # by method: the sum of hourly errors ÷ the sum of demand
    winner: str
    coverage: float | None  # of hours inside an interval that was made without seeing them
    misses: Series  # the winner's: actual less forecast, by origin and hours ahead


def backtest(gpus: Series, slots: Slots) -> Backtest | None:
    """None with under two weeks of history, or no demand to forecast."""
    origins = np.arange(len(gpus) - WEEK, WEEK - 1, -DAY)[:_MOST_ORIGINS][::-1]
    actual = np.array([gpus[origin : origin + WEEK] for origin in origins])
    if not actual.any():
        return None
    misses = {name: actual - _replay(way, gpus, slots, origins) for name, way in METHODS.items()}
    errors = {name: float(abs(miss).sum() / actual.sum()) for name, miss in misses.items()}
    winner = min(errors, key=errors.__getitem__)
    return Backtest(len(origins), errors, winner, _coverage(misses, actual), misses[winner])


def interval(ahead: Series, misses: Series) -> tuple[Series, Series]:
    """As wide as past misses that far ahead; past a week, it widens as a random walk does."""
    reach = np.zeros(len(ahead))
    for first, last in _LEADS:
        # Either way: a month that happened to rise says nothing of which way the next will go.
        reach[first:] = np.nanquantile(abs(misses[:, first:last]), INTERVAL)
    reach *= np.sqrt(np.maximum(np.arange(1, len(ahead) + 1) / WEEK, 1))
    return np.maximum(ahead - reach, 0), ahead + reach


def _replay(method: Method, gpus: Series, slots: Slots, origins: Slots) -> Series:
    return np.array([method(gpus[:origin], slots[: origin + WEEK]) for origin in origins])


def _coverage(misses: dict[str, Series], actual: Series) -> float | None:
    """Each origin chooses its method and its interval from the misses known by then."""
    inside = []
    for now in range(WEEK // DAY, len(actual)):
        known = np.arange(now)[:, None] * DAY + np.arange(WEEK) < now * DAY
        miss = min(misses.values(), key=lambda miss: abs(miss[:now][known]).sum())
        low, high = interval(actual[now] - miss[now], np.where(known, miss[:now], np.nan))
        inside.append((low - 1e-6 <= actual[now]) & (actual[now] <= high + 1e-6))
    return float(np.mean(inside)) if inside else None
