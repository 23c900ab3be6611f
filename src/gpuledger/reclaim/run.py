"""The ways to run `reclaim`. Only `act` sends or changes anything."""

from dataclasses import replace

from gpuledger.config import Config
from gpuledger.config.settings import store_of, zone_of
from gpuledger.errors import InputError
from gpuledger.ingest import collecting
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger import data_issues, pricing, warnings
from gpuledger.ledger.book import Book
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import window_of
from gpuledger.ledger.selection import Selection
from gpuledger.ledger.warnings import price_warnings
from gpuledger.reclaim.backtest import replay_window
from gpuledger.reclaim.journal import Case, now_ms, open_journal
from gpuledger.reclaim.kubernetes import Kubernetes
from gpuledger.reclaim.reclaimer import Reclaimer
from gpuledger.reclaim.results import Action, Backtest, Entry, Round
from gpuledger.reclaim.rules import LAPSE_MS, Survey, action_of, survey
from gpuledger.reclaim.slurm import Slurm
from gpuledger.reclaim.workloads import Scheduler
from gpuledger.records.caveats import HELD, IDLE, bearing_on
from gpuledger.records.times import Window
from gpuledger.render import dates
from gpuledger.store.permissions import try_lock

_CURES = {
    "missing": "It has no utilization readings: `gpuledger doctor` shows what is lacking.",
    "frozen": "The exporters' energy counters or power readings did not change: restart them.",
    "no_power": "Power is not reported: export it, or set `reclaim.require_power: false`.",
    "contradictory": "Power, memory or other counters contradict the utilization. If these "
    "GPUs do rest at that power, give their `resting_w` under `gpus:`.",
    "pooled": "Nothing tells which GPUs were whose: that takes job labels or GPU indices, and a "
    "known numbering, which `gpuledger doctor` shows.",
    "no_record": "No job record names its holders: add the scheduler's.",
}


def backtest(inputs: Inputs, config: Config, question: Question) -> tuple[Backtest, list[str]]:
    """What the rules would have done in the question's window; with warnings."""
    with open_inputs(inputs, config) as book:
        window = window_of(book, question)
        result = replay_window(book, question, window)
        texts = _data_warnings(book, window)
        if pricing.is_priced(book):
            texts += price_warnings(Selection.load(book, question, window))
    if (result.unjudged_share or 0) > 0.5:
        cause = next(iter(result.unjudged_causes))
        texts.append(f"Most held time could not be judged. {_CURES[cause]}")
    if result.flat_jobs:
        texts.append(
            f"For {result.flat_jobs:,} of these jobs, power was constant at times and there is no "
            "energy counter. A live run would suspect a frozen exporter, and might spare them."
        )
    return result, texts


def report(inputs: Inputs, config: Config, question: Question) -> tuple[Round, list[str]]:
    """What is idle at the question's end, or else at the newest sample; with warnings."""
    live, holders = inputs.paths is None and question.end_ms is None, None
    with open_inputs(inputs, config) as book:
        at_ms = question.end_ms or _newest_ms(book) or window_of(book, Question()).end_ms
        window = Window(at_ms - round(config.reclaim.idle_s * 1000), at_ms)
        if question.where:
            kept = Selection.load(book, question, window)
            holders = {row["holder"] for row in kept.db.rows("SELECT DISTINCT holder FROM entries")}
        found = survey(book, at_ms, live=live, holders=holders)
        texts = _data_warnings(book, window)
    cases = {}
    if live:
        texts += _staleness(at_ms, config)
        with open_journal(store_of(config), create=False) as journal:
            cases = journal.cases()
    actions = []
    for workload, verdicts in found.judged:
        if finding := verdicts.finding(0):
            case = cases.get(workload.key, Case())
            notice, outcome = case.notice, "waiting" if case.notice else "reported"
            if config.reclaim.enforce and not workload.place(config.reclaim):
                outcome = "unlisted"
            elif at_ms < case.extended_until_ms:
                outcome = "extended"
            action = action_of(workload, finding, outcome)
            actions.append(replace(action, warned_ms=notice.warned_ms if notice else None))
    return _round("report", found, actions, config), texts


def act(config: Config, *, enforce: bool) -> Round:
    """Collect, judge, and take each job one step further."""
    schedulers, store, zone = schedulers_of(config, enforce), store_of(config), zone_of(config).key
    nothing = Round("enforce" if enforce else "warn-only", now_ms(), zone, {}, [])
    with try_lock(store, "reclaim") as ours:
        if not ours:
            return replace(nothing, stopped=["Another `gpuledger reclaim` is using this store."])
        if failures := _collect(config):
            return replace(nothing, stopped=failures)
        with open_journal(store, create=True) as journal:
            with open_inputs(Inputs(), config) as book:
                if (at_ms := _newest_ms(book)) is None:
                    return replace(nothing, stopped=["The store has no telemetry."])
                at_ms = min(at_ms, now_ms())
                if stale := _staleness(at_ms, config):
                    return replace(nothing, stopped=stale)
                open_ms = [case.borne_out_ms for case in journal.cases().values() if case.notice]
                since_ms = min((ms for ms in open_ms if at_ms - ms <= LAPSE_MS), default=None)
                found = survey(book, at_ms, since_ms, live=True)
            actions = Reclaimer(config, zone, journal, schedulers).run(found, enforce=enforce)
    return _round(nothing.mode, found, actions, config)


def audit_log(config: Config, question: Question) -> list[Entry]:
    with open_journal(store_of(config), create=False) as journal:
        entries = journal.entries()
    start_ms, end_ms = question.start_ms or 0, question.end_ms or float("inf")
    return [entry for entry in entries if start_ms <= entry.time_ms < end_ms]


def _round(mode: str, found: Survey, actions: list[Action], config: Config) -> Round:
    zone, stopped = zone_of(config).key, list(found.implausible.values())
    return Round(mode, found.at_ms, zone, found.counts, actions, stopped, found.unjudged)


def schedulers_of(config: Config, enforce: bool) -> list[Scheduler]:
    """Those to act on. Raises InputError where the configuration leaves that unclear."""
    sources, places = config.collect, config.reclaim.enforce
    found: list[Scheduler] = [*map(Slurm, sources.slurm), *map(Kubernetes, sources.kubernetes)]
    if not found:
        cure = "List it under `collect` in gpuledger.yaml. `gpuledger doctor` prints a starter."
        raise InputError("no Slurm or Kubernetes cluster is configured", cure)
    if enforce and not places:
        raise InputError(
            "--enforce acts only in listed queues and namespaces, and none is listed",
            "Add to gpuledger.yaml:  reclaim: {enforce: [{queues: [gpu]}]}",
        )
    for place in places:
        slurm_unclear = place.queues and len(sources.slurm) > 1
        if not place.cluster and (slurm_unclear or (place.namespaces and sources.kubernetes[1:])):
            cure = "Give each entry of reclaim.enforce its `cluster`."
            raise InputError("several clusters could have these queues or namespaces", cure)
    return found


def _collect(config: Config) -> list[str]:
    """Telemetry first, so that no job's record is older than the samples that judge it."""
    sources = config.collect
    chosen = collecting.collectors(
        config,
        slurm=bool(sources.slurm),
        kubernetes=bool(sources.kubernetes),
        prometheus=list(dict.fromkeys(source.url for source in sources.prometheus)),
    )
    (results,) = collecting.rounds(chosen[::-1], config)
    return [f"{each.source}: {each.error}" for each in results if each.error]


def _data_warnings(book: Book, window: Window) -> list[str]:
    texts = [*data_issues.of_records(book, window), *warnings.of_sources(book, window)]
    return bearing_on(HELD | IDLE, texts)


def _newest_ms(book: Book) -> int | None:
    newest_ms: int | None = book.db.value("SELECT max(end_ms) FROM lanes")
    return newest_ms


def _staleness(at_ms: int, config: Config) -> list[str]:
    age_s = (now_ms() - at_ms) / 1000
    words = f"The newest sample is {dates.duration(age_s)} old, too old to act on."
    return [words] if age_s > config.reclaim.stale_s else []
