import csv
import io
import re
from decimal import Decimal
from pathlib import Path

import pytest

from gpuledger.config import load_config
from tests.billing.sites import JOBS, amounts, configure, site, steps
from tests.commands import answer, run, write

DOCS = Path(__file__).parents[2] / "docs"
FOCUS_MANDATORY = """BilledCost BillingAccountId BillingAccountName BillingCurrency BillingPeriodEnd
    BillingPeriodStart ChargeCategory ChargeClass ChargeDescription ChargePeriodEnd
    ChargePeriodStart ContractedCost EffectiveCost InvoiceIssuerName ListCost PricingQuantity
    PricingUnit ProviderName PublisherName ServiceCategory ServiceName"""


@pytest.mark.parametrize(
    "page", ["billing", "cloud", "messages", "organisation", "rates", "reclaim", "store"]
)
def test_the_manual_s_configurations_load(page):
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```yaml.*?\n(.*?)```", text, re.S)
    assert blocks
    for block in blocks:
        assert load_config(configure(block)).model_dump(exclude_defaults=True)


def test_without_capacity_it_covers_allocated_time_and_says_so():
    bill = answer("bill", site()[1], "--rate", 2)
    assert amounts(bill) == {"nlp": "40.00", "cv": "16.00"}
    assert bill["covers"] == "allocated"
    assert "allocated time only" in bill["warnings"][0]


def test_a_month_with_no_record_is_not_billed_as_unused():
    run("import", *site(), "--store", "store")
    for month in ("2026-02", "2026-04"):
        for closing in ([], ["--close"]):
            outcome = run("bill", "--store", "store", "--rate", 2, "--month", month, *closing)
            assert (outcome.code, outcome.out) == (2, "")
            assert "from 2026-03-02 to 2026-03-02" in outcome.err


def test_a_commitment_is_paid_for_gpus_that_are_not_there():
    configure("rates: [{reserved: 2, committed_gpus: 4}]")
    bill = answer("bill", site()[1])
    # Hours hold 3, 3, 5, 5 and then 2 GPUs: the two of 5 make up for none of the others.
    assert steps(bill) == {"ledger_cost": "56.00", "unused_commitment": "28.00"}


def test_prices_usage_credits_and_an_invoice_reconcile():
    configure(
        "rate: 1",
        "billing:",
        "  share: use",
        "  prices: [{per_gpu_hour: 3, from: 2026-03-02T09:30}, {item: egress, per_unit: 0.09}]",
        "  outside: cv",
        "  outside_prices: [{gpu_model: A100, per_gpu_memory_gb_hour: 0.1}, {per_gpu_hour: 5}]",
        "  credits: [{team: nlp, date: 2026-03-02, amount: 7.25, reason: Node failure}]",
    )
    usage = write(
        "usage.csv",
        "Date;Item;Quantity;Team;Amount",
        *["2026-03-02;egress;50;nlp;"] * 2,
        "2026-03-02;storage;1;cv;2,50",
        "2026-04-02;egress;999;nlp;",
    )
    bill = answer("bill", *site(), usage, usage, "--invoice", "80")
    assert steps(bill) == {
        "ledger_cost": "60.00",
        "prices": "46.00",  # nlp 1 × $2 more; cv 4 × $4 and 4 × $7 more
        "usage": "11.50",
        "invoice": "8.50",
        "credits": "-7.25",
    }
    assert amounts(bill) == {"nlp": "64.25", "cv": "54.50"}
    assert ("Node failure", "-7.25") in [
        (i["detail"], i["amount"]) for i in bill["lines"][0]["items"]
    ]


def test_an_outside_tenant_is_never_charged_at_cost():
    configure("rate: 1", "billing: {outside: [cv]}")
    bill = answer("bill", *site())
    assert amounts(bill)["cv"] is None
    assert "H100 SXM has no price for the outside tenant cv" in bill["unpriced"]


def test_tokens_are_charged_where_they_are_counted():
    configure("rate: 1", "billing: {prices: [{per_million_tokens: 0.5}]}")
    start_s, labels = 1772409600, 'model_name="m",instance="a1:8000"'
    scrapes = [
        f"vllm:{name}_tokens_total{{{labels}}} {each * n} {(start_s + 7200 + 600 * n) * 1000}"
        for name, each in (("prompt", 2_000_000), ("generation", 500_000))
        for n in range(13)
    ]
    bill = answer("bill", *site(), write("vllm.prom", *scrapes), "--by", "job")
    assert amounts(bill) == {"1": "20.00", "2": "4.00", "3": "15.00", None: "32.00"}


def test_quotas_come_from_the_nodes_teams():
    nodes = write("owned.csv", "node,gpus,team", "h1,4,nlp", "a1,2,hpc")
    bill = answer("bill", site()[1], nodes, "--rate", 3, "--share", "quota")
    assert amounts(bill) == {"nlp": "124.00", "hpc": "32.00", "cv": "24.00"}
    assert "These teams have no quota, and so no share: cv." in bill["warnings"]


def test_a_line_opens_down_to_its_jobs_without_changing():
    rows = (f"{n},1,2026-03-02T00:00Z,2026-03-02T00:10Z,{'abc'[n % 3]},u,h1,q" for n in range(6))
    arguments = ("bill", write("jobs.csv", JOBS, *rows), "--rate", 1)
    assert amounts(answer(*arguments)) == {"a": "0.34", "b": "0.33", "c": "0.33"}
    assert amounts(answer(*arguments, "--where", "team=a", "--by", "job")) == {
        "0": "0.17",
        "3": "0.17",
    }


def test_exports_keep_names_as_text_and_amounts_as_numbers():
    name = "=SUM(A1)<b>/../x"
    jobs = write("jobs.csv", JOBS, f"1,1,2026-03-02T00:00Z,2026-03-02T01:00Z,{name},u,h1,q")
    configure("rate: 2", "billing: {credits: [{team: cv, date: 2026-03-02, amount: 5, reason: x}]}")
    rows = list(csv.DictReader(io.StringIO(run("bill", jobs, "--format", "csv").out)))
    assert [(row["team"], row["amount"]) for row in rows] == [(f"'{name}", "2.00"), ("cv", "-5.00")]

    outcome = run("bill", jobs, "--format", "focus", "--statements", "out")
    used, credit = csv.DictReader(io.StringIO(outcome.out))
    assert set(FOCUS_MANDATORY.split()) <= used.keys()
    assert (used["ChargeCategory"], Decimal(used["PricingQuantity"])) == ("Usage", 1)
    assert (credit["ChargeCategory"], credit["BilledCost"]) == ("Credit", "-5.00")
    assert used["ChargePeriodEnd"] == "2026-03-02T01:00:00Z"

    of_cv, other = (path.read_text(encoding="utf-8") for path in sorted(Path("out").iterdir()))
    assert "Credit: x" in of_cv
    assert "SUM" not in of_cv
    assert "=SUM(A1)&lt;b&gt;" in other


def test_a_statement_lists_the_costliest_jobs_and_then_the_rest():
    rows = (f"j{n},{n},2026-03-02T00:00Z,2026-03-02T01:00Z,a,u,,q" for n in range(1, 14))
    page = run("bill", write("jobs.csv", JOBS, *rows), "--rate", 1, "--format", "html").out
    found = re.findall(r'"row">([^<]+)<.*?>([$][0-9.]+)<', page.partition("By job")[2], re.S)
    listed = [(f"j{n}", f"${n}.00") for n in range(13, 3, -1)]
    assert found == [*listed, ("Everything else", "$6.00"), ("Total", "$91.00")]


def test_budgets_project_from_the_last_week():
    configure(
        "rate: 1",
        "budgets:",
        "  - {team: nlp, amount: 1000, per: month}",
        "  - {team: nlp, amount: 100, per: quarter}",
        "  - {team: cv, amount: 5, from: 2026-03-01, until: 2026-04-01}",
        "  - {team: cv, amount: 5, from: 2025-03-01, until: 2025-04-01}",
    )
    jobs = write(
        "jobs.csv",
        JOBS,
        "1,1,2026-03-01T00:00Z,2026-03-04T00:00Z,nlp,u,h1,q",
        "2,2,2026-03-04T00:00Z,2026-03-11T00:00Z,nlp,u,h1,q",
        "3,1,2026-02-27T00:00Z,2026-02-28T00:00Z,cv,u,h1,q",
    )
    found = [
        (b["spent"], b["projected"], b["runs_out"]) for b in answer("budgets", jobs)["budgets"]
    ]
    # 72 + 336 spent, then $48 a day: the other $592 last 12 days and 8 hours.
    assert found == [
        ("408.00", "1416.00", "2026-03-04"),
        ("408.00", "1416.00", "2026-03-23"),
        ("0.00", "0.00", None),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--month", "March"], "not a month"),
        (["--month", "2026-03", "--end", "2026-03-05"], "Give only one"),
        (["--invoice", "1,234"], "not an amount"),
        (["--rate", "1", "--invoice", "1.234"], "more decimals than USD"),
        (["--close"], "gpuledger import"),
        (["--rate", "1", "--share", "quota"], "no team has one"),
        ([], "no rate to bill by"),
    ],
)
def test_refusals(arguments, cause):
    outcome = run("bill", *site(), *arguments)
    assert outcome.code == 2
    assert cause in outcome.err


def test_amounts_of_usage_may_carry_one_currency_sign():
    def bill(*cells):
        rows = (f'2026-03-02T01:00Z,egress,1,ops,"{cell}"' for cell in cells)
        usage = write("usage.csv", "time,item,quantity,team,amount", *rows)
        return run("bill", *site(), usage, "--rate", 1, "--where", "team=ops")

    assert "$1,212.75" in bill("$12.25", "$ 1,200.50").out
    euros = bill("12,25 €", "1.200,50 €")
    assert euros.code == 2 and "in €, and bills are in USD" in euros.err
    mixed = bill("$12.25", "£1.00")
    assert mixed.code == 2 and "several currencies" in mixed.err
    configure("currency: EUR")
    assert "€1,212.75" in bill("12,25 €", "1.200,50 €").out


def test_focus_keeps_the_rules_on_nulls():
    configure(
        "rates: [{gpu_model: H100, reserved: 2, committed_gpus: 8}, {gpu_model: A100, spot: 1}]",
        "billing: {credits: [{team: nlp, date: 2026-03-02, amount: 7, reason: x}]}",
    )
    usage = write("usage.csv", "time,item,quantity,team,amount", "2026-03-02,egress,50,nlp,4")
    for share in ("none", "use"):
        shown = run("bill", *site(), usage, "--invoice", 200, "--share", share, "--format", "focus")
        rows = list(csv.DictReader(io.StringIO(shown.out)))
        assert sum(Decimal(row["BilledCost"]) for row in rows) == 200 - 7
        assert {row["ChargeCategory"] for row in rows} == {"Usage", "Credit", "Adjustment"}
        measures = {"PricingQuantity", "PricingUnit", "ConsumedQuantity", "ConsumedUnit"}
        for row in rows:
            blank = {column for column, value in row.items() if not value} - {"ChargeClass"}
            assert blank == (set() if row["ChargeCategory"] == "Usage" else measures)


def test_idle_time_says_how_much_of_the_held_time_it_is_known_for():
    rows = (f"2026-03-02T{hour:02}:00Z,a1,{gpu},0" for hour in (3, 4) for gpu in (0, 1))
    samples = write("samples.csv", "time,node,gpu,utilization", *rows)
    assert "known only for the 14% of held" in run("bill", *site(), samples, "--rate", 1).out


def test_a_budget_says_when_its_shares_are_unknown():
    configure("rate: 1", "billing: {share: use}", "budgets: [{team: cv, amount: 9, per: month}]")
    nodes, jobs = site()
    assert "lacks the shares" in run("budgets", jobs).said
    assert "lacks the shares" not in run("budgets", jobs, nodes).said


def test_shares_are_named_and_an_earlier_statement_is_pointed_out():
    jobs = write("jobs.csv", JOBS, "1,2,2026-03-02T00:00Z,2026-03-02T01:00Z,cv,u,h1,q")
    nodes = write("nodes.csv", "node,gpus", "h1,8")
    write("out/statement-unknown.html", "of an earlier bill")
    options = ("--rate", 2, "--share", "use", "--where", "team=cv", "--statements", "out")
    said = run("bill", jobs, nodes, *options).said
    assert "The amounts include $12.00 for unallocated time, shared by use." in said
    assert "equals the cost in the ledger" not in said  # where cv's is $4.00
    assert "also has statement-unknown.html, from another bill" in said
