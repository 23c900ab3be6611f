"""The same spellings of a length of time, through everything that takes one."""

import json
import time
from functools import reduce
from operator import getitem

import pytest

from gpuledger.config import Config, load_config
from gpuledger.errors import InputError
from gpuledger.ingest.collecting import parse_every_s, parse_past_ms
from gpuledger.parsing.durations import duration_s
from gpuledger.reclaim.notifications import asked_s
from gpuledger.replay.policy import load_policy
from tests.commands import run, write

DAY_S, YEAR_S = 86_400, 31_536_000
T = 1_772_409_600
BUY = "plan buy --price 500k --gpus 8 --on-demand 4 --utilization 70%"
TRAIN = "plan train --model llama-3-8b --gpus 8 --gpu h100 --layout tp=1,pp=1,cp=1 --precision bf16"
SERVE = "plan serve --model llama-3-8b --requests 1/s --input-tokens 99 --output-tokens 9 --gpu l4"
LADDER = "plan ladder --knowledge 0 --queries 1k/mo"


def option(command, *path, then=float):
    """Reads a text as the command's last option does, and finds its seconds in the result."""

    def read(text):
        write("jobs.csv", "job_id,gpus,submit,start,end,nodes", *jobs())
        write("nodes.csv", "node,gpus", "n1,8")
        outcome = run(*command.split(), text, "--format", "json")
        if outcome.code:
            raise InputError(outcome.err, "")
        return then(reduce(getitem, path, json.loads(outcome.out)))

    return pytest.param(read, id=" ".join(command.split()[:2] + command.split()[-1:]))


def jobs():
    return [f"{n},4,{T + n * DAY_S},{T + n * DAY_S},{T + (n + 1) * DAY_S},n1" for n in range(3)]


def key(load, text, *path, unit_s=1):
    """The same for a key of a file, whose `text` has a place for the value."""

    def read(value):
        return unit_s * reduce(getattr, path, load(write("file.yaml", text % value)))

    return pytest.param(read, id=path[-1])


def years_s(years):
    return years * YEAR_S


def ago_s(text):
    return round(time.time() - parse_past_ms(text, "--start", Config()) / 1000, -2)


NEVER_MONTHS = [
    option(f"{BUY} --restart", "interruptions", "restart_s"),
    option(f"{BUY} --checkpoint-every", "interruptions", "checkpoint_s"),
    option(f"{TRAIN} --checkpoint-time", "failures", "synchronous", "checkpoint_pause_s"),
    option(f"{SERVE} --itl 1s --ttft", "targets", "ttft_ms", then=lambda ms: ms / 1000),
    option(
        f"{SERVE} --itl 1s --cooldown",
        *("autoscaler", "spec", "advanced", "horizontalPodAutoscalerConfig", "behavior"),
        *("scaleDown", "stabilizationWindowSeconds"),
    ),
    option("replay jobs.csv nodes.csv --search --p95-wait", "search", "p95_target_s"),
    pytest.param(parse_every_s, id="collect --every"),
    pytest.param(lambda text: asked_s(f"gpuledger:extend={text}"), id="extend"),
    key(load_config, "reclaim: {idle_s: %s}", "reclaim", "idle_s"),
    key(load_config, "findings: {idle_holder: {held_s: %s}}", "findings", "idle_holder", "held_s"),
    key(load_policy, "restart_s: %s", "restart_s"),
]
MAYBE_MONTHS = [
    option(f"{BUY} --years", "years", then=years_s),
    option(f"{BUY} --interrupted-every", "interruptions", "every_s"),
    option(f"{TRAIN} --fails-every", "failures", "synchronous", "between_failures_s"),
    option(f"{TRAIN} --days", "layouts", 0, "days", then=lambda days: days * DAY_S),
    option("plan size --gpus 1 --days", "best", "gpu_hours", then=lambda hours: hours * 3600),
    option(f"{LADDER} --changes", "changes_per_month", then=lambda times: YEAR_S / 12 / times),
    option("forecast jobs.csv nodes.csv --horizon", "assumptions", "years", then=years_s),
    option("forecast jobs.csv nodes.csv --delivery", "assumptions", "delivery_years", then=years_s),
    pytest.param(ago_s, id="collect --start"),
    key(load_config, "keep_samples_days: %s", "keep_samples_days", unit_s=DAY_S),
    key(load_policy, "fair_share_half_life_s: %s", "fair_share_half_life_s"),
]


@pytest.mark.parametrize("read", NEVER_MONTHS)
def test_m_is_minutes_where_months_cannot_be_meant(read):
    for text in ("30m", "0.25 Hours 15min"):
        assert read(text) == pytest.approx(1800)


@pytest.mark.parametrize("read", MAYBE_MONTHS)
def test_m_is_refused_where_months_could_be_meant(read):
    assert read("5 Weeks 7d") == pytest.approx(42 * DAY_S)
    with pytest.raises(InputError, match="minutes or months"):
        read("6m")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("200ms", 0.2),
        ("90s", 90),
        ("1h30m", 5400),
        ("1m 30s", 90),
        ("1,000 hours", 3_600_000),
        (".5d", 43_200),
        ("2w", 1_209_600),
        ("12 months", YEAR_S),
        ("1y6mo", 1.5 * YEAR_S),
        ("0", 0),
    ],
)
def test_lengths_of_time_are_read_as_people_say_them(text, seconds):
    assert duration_s(text, "--it") == seconds


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("3", "not a length of time"),
        ("3m", "18mo"),
        ("1y6m", "minutes or months"),
        ("1h30", "not a length of time"),
        ("1,5h", "Decimals take a point"),
        ("-2h", "negative"),
        ("32d", "Give from 1s to 31d"),
    ],
)
def test_what_is_unclear_is_refused_by_name(text, words):
    with pytest.raises(InputError, match=words) as refusal:
        duration_s(text, "--it", within=("1s", "31d"))
    assert refusal.value.cause.startswith(f"--it {text!r}")


def test_collect_repeats_by_the_week():
    assert parse_every_s("2w") == 14 * DAY_S
