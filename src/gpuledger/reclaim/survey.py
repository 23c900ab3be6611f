"""The verdict on every running job at one moment."""

from collections import Counter, defaultdict
from collections.abc import Set
from dataclasses import dataclass, replace

import numpy as np

from gpuledger.ledger.book import Book
from gpuledger.reclaim.evidence import Evidence, gather
from gpuledger.reclaim.rules import is_implausible
from gpuledger.reclaim.show.results import Action, Unjudged
from gpuledger.reclaim.subjects import Subject, attempts_in, subjects_of
from gpuledger.reclaim.verdicts import Verdicts, judge
from gpuledger.records.times import Window

_CAUSES = ("frozen", "contradictory", "no_power", "pooled")  # a job is given the first that fits


@dataclass(frozen=True)
class Survey:
    at_ms: int
    judged: list[tuple[Subject, Verdicts]]  # oldest first, without the exempt
    counts: Counter[str]
    implausible: dict[str, str]  # by cluster, why nothing is done there
    unjudged: list[Unjudged]


def survey(
    book: Book,
    at_ms: int,
    since_ms: int | None = None,
    *,
    live: bool = False,
    holders: Set[int] | None = None,
) -> Survey:
    """Signs of life are looked for back to `since_ms`, if that is before the idle period.

    `holders` chooses the jobs to tell of. What is implausible is still judged on them all.
    """
    rules = book.config.reclaim
    lookback_ms = max(round(rules.idle_s * 1000), at_ms - (since_ms or at_ms))
    evidence = gather(book, Window(at_ms - 1, at_ms), lookback_ms, live=live)
    running = [
        replace(attempt, end_ms=None)
        for attempt in attempts_in(book, Window(at_ms - round(rules.stale_s * 1000), at_ms))
        if attempt.state != "SUSPENDED" and not (attempt.finished and (attempt.end_ms or 0) < at_ms)
    ]
    judged, unjudged, counts = [], [], Counter[str]()
    loads: dict[str, Counter[str]] = defaultdict(Counter)
    for subject in subjects_of(running):
        chosen = holders is None or not holders.isdisjoint(subject.holders)
        if subject.is_exempt(rules):
            counts["exempt"] += chosen
            continue
        verdicts = judge(subject, evidence, rules, np.array([at_ms]))
        found, gpus = bool(verdicts.finding(0)), verdicts.gpus[0]
        loads[subject.lead.cluster].update(
            jobs=found, gpus=found * gpus, judged=verdicts.judged[0] * gpus
        )
        if not chosen:
            continue
        judged.append((subject, verdicts))
        counts[verdict := _named(verdicts)] += 1
        if verdict == "unjudged":
            lead = subject.lead
            unjudged.append(Unjudged(lead.job_id, lead.cluster or None, _cause(subject, evidence)))
    implausible = {
        cluster: f"{load['jobs']} jobs, with {load['gpus'] / load['judged']:.0%} of the judged GPUs"
        f"{f' of {cluster}' if cluster else ''}, look idle or hung. That is implausible, so "
        "nothing is done there. Check the exporters and the storage."
        for cluster, load in loads.items()
        if is_implausible(load["jobs"], load["gpus"], load["judged"], rules)
    }
    return Survey(at_ms, judged, counts, implausible, unjudged)


def _named(verdicts: Verdicts) -> str:
    if verdicts.serving[0]:
        return "exempt"
    if verdicts.starting[0]:
        return "starting"
    return verdicts.finding(0) or ("working" if verdicts.covered[0] else "unjudged")


def _cause(subject: Subject, evidence: Evidence) -> str:
    holders = subject.holders
    last = {cause for holder in holders for _, cause in evidence.last[holder].values()}
    if any(holder in evidence.sharing and not evidence.last[holder] for holder in holders):
        return "pooled"
    return next((cause for cause in _CAUSES if cause in last), "missing")


def action_of(subject: Subject, finding: str, outcome: str) -> Action:
    lead = subject.lead
    return Action(
        lead.job_id, lead.cluster or None, lead.user, lead.team, subject.gpus, finding, outcome
    )
