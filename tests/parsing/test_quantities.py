import pytest

from gpuledger.config import load_config
from gpuledger.errors import InputError
from gpuledger.parsing.quantities import amount, change, count, hourly_price, money, share, span
from tests.commands import answer, run, write


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        (count, "70B", 70_000_000_000),
        (count, "4.1b", 4_100_000_000),
        (count, " 15 trillion", 15_000_000_000_000),
        (count, "1,024", 1024),
        (count, "16\u202f384", 16384),
        (count, "1e23", 10**23),
        (amount, "2.5M", 2_500_000),
        (money, "$500k", 500_000),
        (money, "$500,000", 500_000),
        (money, "USD 2.50", 2.5),
        (money, "1.2M USD", 1_200_000),
        (money, "0.125", 0.125),
        (money, "0", 0),
        (hourly_price, "2.000", 2),
        (hourly_price, "$2.50", 2.5),
        (share, "7%", 0.07),
        (share, "60 %", 0.6),
        (share, "0.6", 0.6),
        (change, "150%", 1.5),
        (change, "−10%", -0.1),
    ],
)
def test_numbers_are_read_as_people_say_them(read, text, value):
    assert read(text, "--it") == value


@pytest.mark.parametrize(
    ("read", "text", "words"),
    [
        (count, "1.5", "whole number"),
        (count, "0", "whole number"),
        (count, "70X", "not a count"),
        (amount, "nan", "not a number"),
        (amount, "1e999", "too large"),
        (money, "2,50", "Decimals take a point"),
        (money, "0,500", "Decimals take a point"),
        (money, "500.000", "thousands mark"),
        (money, "-4", "negative"),
        (money, "€4", "not in USD"),
        (money, "00k", "shell"),
        (money, ".50", "shell"),
        (money, "", "shell"),
        (hourly_price, "1,125", "Decimals take a point"),
        (hourly_price, ".50", "shell"),
        (share, "60", "over 100%"),
        (change, "30", "no % sign"),
        (change, "-100%", "leaves nothing"),
    ],
)
def test_what_is_unclear_is_refused_by_name(read, text, words):
    with pytest.raises(InputError, match=words) as refusal:
        read(text, "--it")
    assert refusal.value.cause.startswith(f"--it {text!r}")


@pytest.mark.parametrize(
    ("read", "text", "ends"),
    [
        (money, "$500,000–700,000", (500_000, 700_000)),
        (money, "500-700k", (500_000, 700_000)),
        (money, "800k to 1.2M", (800_000, 1_200_000)),
        (money, "500,000-1M", (500_000, 1_000_000)),
        (money, "4", (4, 4)),
        (amount, "1e-3", (0.001, 0.001)),
        (share, "59..83%", (0.59, 0.83)),
    ],
)
def test_a_range_has_two_ends(read, text, ends):
    assert span(text, "--it", read) == ends


@pytest.mark.parametrize(("text", "words"), [("700k-500k", "backwards"), ("800-1.2M", "unclear")])
def test_a_doubtful_range_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        span(text, "--it", money)


def test_the_configuration_takes_the_same_spellings():
    owned = "rates: [{owned: {purchase: 250k, gpus: 8, life_years: 54mo}}]"
    more = "electricity: {price_per_kwh: 0}", "reclaim: {coverage: 95%, idle_s: 1e3}"
    config = load_config(write("c.yaml", owned, *more))
    assert (config.rates[0].owned.purchase, config.rates[0].owned.life_years) == (250_000, 4.5)
    assert (config.reclaim.coverage, config.reclaim.idle_s) == (0.95, 1000)
    with pytest.raises(InputError, match=r"rates\[0\].on_demand: '1,125k' has a comma"):
        load_config(write("c.yaml", "rates:", "- on_demand: 1,125k"))


def test_a_rate_is_read_like_any_other_price():
    jobs = write("jobs.csv", "job_id,gpus,start,end", "1,4,2026-03-02T00:00Z,2026-03-02T02:00Z")
    assert answer("report", jobs, "--rate", "$2.50")["cost"]["allocated"] == 20
    assert "A shell eats a $" in run("report", jobs, "--rate", ".50").err
    assert "is not in USD" in run("report", jobs, "--rate", "€2.50").err
