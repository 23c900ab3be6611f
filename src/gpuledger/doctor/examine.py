"""Which checks run."""

import time
from collections.abc import Iterator, Sequence

from gpuledger.config import Config
from gpuledger.config.collect import Sources
from gpuledger.config.settings import store_of, zone_of
from gpuledger.doctor import records, setup
from gpuledger.doctor.document import Diagnosis
from gpuledger.errors import InputError
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ingest.source_state import health_by_source
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import make_report
from gpuledger.sources.live import Check, Collector
from gpuledger.store import manifest


def examine(
    inputs: Inputs,
    config: Config,
    collectors: Sequence[Collector],
    start: str | None,
    end: str | None,
    named: Sources,
) -> Diagnosis:
    """Check the files if any are given, else the store, and in either case these collectors.

    `named` are the collectors' settings, for the starter that a site with none in a file gets.
    """
    question = Question.parse(zone_of(config), start, end, ["gpu_model"])
    now_ms = time.time_ns() // 1_000_000
    window_ms = None if question.start_ms is None else max(now_ms - question.start_ms, 0)
    parts = {one.name: list(setup.check_source(one, window_ms)) for one in collectors}
    names = list(parts)
    is_failing = any(check.status == "problem" for checks in parts.values() for check in checks)
    if channels := list(setup.check_channels(config)):
        parts["messages"] = channels
    if inputs.paths is not None:
        return Diagnosis(parts | {"files": list(_joins(inputs, config, question))})
    of_store: list[Check] = []
    has_records = False
    try:
        listed = manifest.load(store_of(config))
        health, has_records = health_by_source(listed), bool(listed.files)
        for name in dict.fromkeys([*names, *health]):
            check = setup.history(health.get(name), name in names, now_ms)
            parts.setdefault(name, []).append(check)
        if has_records:
            of_store += _joins(inputs, config, question)
    except InputError as error:  # a damaged store must not hide what the sources said
        place = f"{error.file}: " if error.file else ""
        of_store.append(Check("records", "problem", f"{place}{error.cause}", error.cure))
    if of_store:
        parts["store"] = of_store
    if not (collectors or has_records):
        parts = {"this machine": setup.check_machine()} | parts
    elif not collectors or config.location.file:
        return Diagnosis(parts)
    return Diagnosis(parts, setup.starter_for(config, named), is_failing)


def _joins(inputs: Inputs, config: Config, question: Question) -> Iterator[Check]:
    with open_inputs(inputs, config) as book:
        report = make_report(book, question)
        for check in (*records.CHECKS, records.unmatched_entries, setup.check_owners):
            yield from check(book, report)
