"""Inference services: their tokens, and what those cost."""

from collections import defaultdict

from gpuledger.ledger.book import Book
from gpuledger.ledger.entries import Selection
from gpuledger.ledger.serving.figures import Row, _figures_of
from gpuledger.ledger.serving.hours import load_hours, serving_extent
from gpuledger.ledger.serving.results import Replica, Service, ServingFigures, Tokens
from gpuledger.records.times import Window

_REPLICA = ("software", "model", "namespace", "holder", "lone_server")
_KEYS = ", ".join(_REPLICA)
_REPLICAS = f"""
    SELECT c.*, job_key, job_id, team FROM (
        SELECT {_KEYS}, list_sort(list_distinct(flatten(list(servers)))) AS servers,
            sum(covered_s) AS seconds, sum(tokens) AS tokens,
            if(count(allocated_s) = count(*), sum(allocated_s) / 3600, NULL) AS gpu_hours,
            if(count(cost) = count(*), sum(cost), NULL) AS cost,
            if(count(energy_j) = count(*), sum(energy_j) / 3.6e6, NULL) AS energy_kwh,
            sum(cost) FILTER (tokens IS NOT NULL) AS tokens_cost,
            sum(tokens) FILTER (cost IS NOT NULL) AS priced_tokens,
            sum(cost) FILTER (generated_tokens IS NOT NULL) AS generated_cost,
            sum(generated_tokens) FILTER (cost IS NOT NULL) AS priced_generated,
            sum(energy_j) FILTER (tokens IS NOT NULL) / 3.6e6 AS tokens_kwh,
            sum(tokens) FILTER (energy_j IS NOT NULL) AS metered_tokens
        FROM serving_cells GROUP BY {_KEYS}) c
    LEFT JOIN owners USING (holder)
    ORDER BY round(c.cost, 6) DESC, round(c.tokens) DESC, model, c.servers, holder"""
_METRICS = f"""
    SELECT {_KEYS}, metric, max(peak) AS peak, sum(COLUMNS(['amount', 'seconds', 'zero_s']))
    FROM (SELECT *, if(holder IS NULL, server, NULL) AS lone_server FROM serving_hours)
    WHERE hash({_KEYS}, hour) IN (SELECT hash({_KEYS}, hour) FROM serving_cells)
    GROUP BY {_KEYS}, metric"""
_JOB_TOKENS = """
    SELECT job_key, sum(amount) FILTER (metric = 'prompt_tokens') AS prompt,
        sum(amount) FILTER (metric = 'generated_tokens') AS generated
    FROM serving_hours LEFT JOIN owners USING (holder)
    WHERE metric IN ('prompt_tokens', 'generated_tokens') GROUP BY job_key"""


def services(entries: Selection) -> list[Service]:
    """The costliest first. Under a filter, servers whose job is unknown are left out."""
    db = entries.book.db
    if not load_hours(entries.book, entries.window):
        return []
    db.script(__package__, "cells.sql", one_job=entries.one_job)
    replicas: dict[object, Row] = {_key(row): row | {"metrics": {}} for row in db.rows(_REPLICAS)}
    for row in db.rows(_METRICS):
        replicas[_key(row)]["metrics"][row["metric"]] = row
    by_service: dict[tuple[str, str | None, str], list[Row]] = defaultdict(list)
    for row in replicas.values():
        by_service[row["model"], row["namespace"], row["software"]].append(row)
    found = [
        Service(*key, _figures_of(rows), list(map(_replica, rows)))
        for key, rows in by_service.items()
    ]
    return sorted(found, key=lambda one: -sum(each.figures.cost or 0 for each in one.replicas))


def tokens_by_job(book: Book, window: Window) -> dict[int | None, Tokens]:
    """By `job_key`; under None, those of servers whose job is unknown. Windows add up."""
    if not load_hours(book, window):
        return {}
    rows = book.db.rows(_JOB_TOKENS)
    return {row["job_key"]: Tokens(row["prompt"], row["generated"]) for row in rows}


def _key(row: Row) -> tuple[object, ...]:
    return tuple(row[name] for name in _REPLICA)


def _replica(row: Row) -> Replica:
    names = ("servers", "holder", "job_key", "job_id", "team", "seconds")
    return Replica(**{name: row[name] for name in names}, figures=_figures_of([row]))
