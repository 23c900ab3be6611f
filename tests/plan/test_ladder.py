import numpy as np
import pytest

from gpuledger.plan.ladder.pricing import cache_hit_share
from gpuledger.plan.ladder.problem import read_knowledge
from tests.commands import answer, run, write

# A dated model, whose list prices stay as they are: $0.15 in, $0.075 cached, $0.60 out; 128k.
LADDER = ("plan", "ladder", "--api-model", "gpt-4o-mini", "--queries", "1M/mo")
STABLE = (*LADDER, "--knowledge", "50k", "--changes", "never")


def by_rung(result):
    return {rung["rung"]: rung for rung in result["rungs"]}


def test_each_rung_is_priced():
    rungs = by_rung(answer(*STABLE, "--rate", "2"))
    costs = {name: rung["serving_cost_per_month"] for name, rung in rungs.items()}
    question_and_answer = 200 * 0.15 + 300 * 0.6
    assert costs == pytest.approx(
        {
            "prompting": 50_000 * 0.15 + question_and_answer,
            "cached_context": 50_000 * 0.075 + question_and_answer,
            "rag": 4000 * 0.15 + 200 * 0.02 + question_and_answer,
            "fine_tuning": 2 * 730,
            "from_scratch": 2 * 730,
        }
    )
    six_n_d = 6 * 8e9 * 160e9 / (0.4 * 989.4e12) / 3600
    assert rungs["from_scratch"]["up_front_cost"] == pytest.approx(2 * six_n_d, rel=0.15)


@pytest.mark.parametrize(
    ("knowledge", "changes", "needs", "working"),
    [
        ("50k", "never", "", "prompting cached_context rag fine_tuning"),
        ("50k", "hourly", "permissions", "prompting rag"),
        ("50k", "monthly", "whole", "prompting cached_context"),
        ("500", "daily", "", "prompting rag"),
        ("5M", "monthly", "", "rag fine_tuning"),
        ("5M", "daily", "", "rag"),
        ("5M", "never", "citations", "rag"),
        ("5M", "never", "whole", ""),
        ("0", "never", "behaviour", "fine_tuning"),
        ("5M", "daily", "behaviour,citations", "fine_tuning"),
        ("5M", "never", "provenance", "from_scratch"),
        ("100B", "yearly", "", "rag fine_tuning from_scratch"),
    ],
)
def test_the_lowest_rung_that_can_work_is_recommended_at_a_small_volume(
    knowledge, changes, needs, working
):
    given = ("--knowledge", knowledge, "--changes", changes, "--need", needs)
    result = answer(*LADDER, *given, "--queries", "100/mo")
    assert [rung["rung"] for rung in result["rungs"] if not rung["obstacles"]] == working.split()
    assert result["recommended"] == next(iter(working.split()), None)


@pytest.mark.parametrize(
    ("more", "recommended"),
    [
        # A year of 1M queries a month: the cache saves $45,000, and RAG $37,752 more.
        ((), "rag"),
        (("--setup", "rag=37k"), "rag"),
        (("--setup", "rag=39k"), "cached_context"),
        (("--setup", "rag=39k", "--years", "2"), "rag"),
        (("--setup", "rag=90k", "--setup", "cached_context=46k"), "prompting"),
        (("--queries", "100k/mo"), "cached_context"),  # $3,775 is less than a week's work
        (("--queries", "100k/mo", "--setup", "rag=0"), "rag"),
        (("--queries", "100M/mo", "--rate", "0.01"), "rag"),  # fine-tuning is cheaper, but trains
    ],
)
def test_a_higher_rung_without_training_is_recommended_if_it_repays_its_set_up(more, recommended):
    assert answer(*STABLE, *more)["recommended"] == recommended


@pytest.mark.parametrize(
    ("setup", "said"),
    [
        # Prompting takes $7,710 a month, and RAG $814.
        ((), "RAG saves $82,752 in 12 months, more than the $5,000 assumed for setting it up."),
        (("--setup", "rag=37k"), "RAG saves $45,752 in 12 months, after its set-up of $37,000."),
    ],
)
def test_the_advice_names_the_set_up_that_a_saving_repays(setup, said):
    shown = " ".join(run(*STABLE, *setup).out.split())
    assert said in shown
    assert ("set-up work not counted" in shown) == (not setup)


def test_a_prompt_beyond_the_window_has_a_reason_and_no_price():
    given = (*LADDER, "--knowledge", "5M", "--changes", "daily")
    assert by_rung(answer(*given))["prompting"]["cost_per_month"] is None
    said = " ".join(run(*given).out.split())
    assert "5,000,500 tokens is beyond the context window of 128,000" in said


def test_training_keeps_retrieval_where_weights_cannot_hold_the_facts():
    given = (*LADDER, "--knowledge", "5M", "--changes", "daily", "--need", "behaviour")
    assert run(*given).out.startswith("Start with fine-tuning with RAG")
    assert by_rung(answer(*given))["fine_tuning"]["context_tokens"] == 4000


def test_the_answer_changes_where_the_set_up_has_paid_for_itself():
    given = (*STABLE, "--setup", "rag=24k", "--years", "2")
    (crossing,) = answer(*given)["crossings"]
    saved_a_query = (50_000 * 0.075 - 4000 * 0.15 - 200 * 0.02) / 1e6
    volume = pytest.approx(1000 / saved_a_query, rel=1e-4)
    assert crossing == {"queries_per_month": volume, "below": "cached_context", "above": "rag"}
    assert "From 318k, RAG is." in run(*given).out
    assert ">318k<" in run(*given, "--format", "html").out
    assert len(run(*given, "--format", "csv").out.splitlines()) == 6


def test_private_text_stays_on_gpus_whose_price_is_never_assumed():
    result = answer(*STABLE, "--need", "private")
    assert all(rung["serving_gpus"] and rung["cost_per_month"] is None for rung in result["rungs"])
    assert (result["recommended"], result["cheapest"]) == ("prompting", None)


def test_rates_in_another_currency_are_not_added_to_dollars():
    write("gpuledger.yaml", "currency: EUR", "rate: 2")
    result = answer(*STABLE)
    assert by_rung(result)["fine_tuning"]["cost_per_month"] is None
    assert "EUR" in result["warnings"][0]


def test_cache_hits_agree_with_counting_them():
    random = np.random.default_rng(0)
    queries, changes = (random.exponential(gap_s, 100_000).cumsum() for gap_s in (200, 900))
    same_version = np.diff(np.searchsorted(changes, queries)) == 0
    counted = np.mean(same_version & (np.diff(queries) < 300))
    assert cache_hit_share(1 / 200, 900) == pytest.approx(counted, abs=0.01)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [("2M", 2e6), ("2B tokens", 2e9), ("300 pages", 2e5), ("75k words", 1e5), ("4 MB", 1e6)],
)
def test_knowledge_as_people_say_it(text, tokens):
    assert read_knowledge(text, "--knowledge") == tokens


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (("--knowledge", "9 books"), "is not a size"),
        (("--changes", "often"), "does not say how often"),
        (("--need", "speed"), "'speed' is not known"),
        (("--setup", "20k"), "is not a rung and a price"),
        (("--api-model", "no-such-model"), "is not in genai-prices"),
    ],
)
def test_bad_input_says_why(more, cause):
    outcome = run(*STABLE, *more)
    assert outcome.code == 2
    assert cause in outcome.err
