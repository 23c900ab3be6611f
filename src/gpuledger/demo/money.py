"""The made-up cluster's rates, credits and budgets."""

from gpuledger.billing.bill import Order, make_bill
from gpuledger.billing.show.section import bill_section
from gpuledger.ledger.book import Book
from gpuledger.ledger.question import Question
from gpuledger.render.sections import Section

# It takes the place of `rate`.
MONEY_CONFIG = """\
rates:
  - {gpu_model: H100, reserved: 2.50}
  - gpu_model: A100
    owned: {purchase: 150000, gpus: 8, life_years: 4, resale: 15000, space_per_year: 9000,
            network_per_year: 3000, staff_per_year: 8000, watts: 200, idle_watts: 60,
            host_watts: 150}
electricity: {price_per_kwh: 0.12, pue: 1.3, co2_kg_per_kwh: 0.35}
billing:
  issuer: Demo cluster
  share: use
  credits:
    - {team: nlp, date: 2026-03-03, amount: 450, reason: Work lost when gpu07 failed}
budgets:
  - {team: nlp, amount: 160000, per: month}
  - {team: vision, amount: 100000, per: month}
"""


def demo_bill(book: Book, question: Question) -> Section:
    """By team, for the report's window. It replaces the view `entries`."""
    return bill_section(make_bill(book, Order(Question(question.start_ms, question.end_ms))))
