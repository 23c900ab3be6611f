"""Checks of what gpuledger is connected to: live sources, this machine, and ways to send.

No message is sent, and looking at the machine runs no program and contacts no server.
"""

import os
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from gpuledger.config import Config
from gpuledger.config.collect import Sources
from gpuledger.config.notify import Alerts, Notify
from gpuledger.config.settings import zone_of
from gpuledger.doctor.starter import Starter
from gpuledger.errors import InputError
from gpuledger.ingest.source_state import Health
from gpuledger.ledger.book import Book
from gpuledger.ledger.results import Report
from gpuledger.ledger.wording import listing
from gpuledger.notify import Owner, addresses_of
from gpuledger.notify.delivery import fault_of
from gpuledger.records.times import DAY_MS, to_ms
from gpuledger.render.dates import duration
from gpuledger.sources.live import Check, Collector
from gpuledger.sources.local_gpus import NO_DRIVER, find_cards
from gpuledger.sources.prometheus import PrometheusCollector

STALE_MS = 2 * DAY_MS  # a daily cron job has missed a run
RECENT_DAYS = 30
_MOST_NAMED = 20
_TO_WATCH = "use a machine where `nvidia-smi` works"
_UNIT_PATH = "/usr/local/bin:/usr/bin:/bin"  # as in deploy/gpuledger.service


def check_source(collector: Collector, window_ms: int | None) -> Iterator[Check]:
    """Whether it answers now. `window_ms` is how far back its samples should reach."""
    if window_ms and isinstance(collector, PrometheusCollector):
        return collector.check(window_ms)
    return collector.check()


def history(health: Health | None, configured: bool, now_ms: int) -> Check:
    """How collecting from a source has gone. `health` is None if it was never tried."""

    def ago(time_ms: int) -> str:
        return f"{duration(max(now_ms - time_ms, 0) / 1000)} ago"

    subject, health = "collection", health or Health()
    if health.last_error_ms and health.last_error_ms >= (health.last_success_ms or 0):
        finding = f"The last run, {ago(health.last_error_ms)}, failed: {health.last_error}"
        cure = "Fix that and run `gpuledger collect`, which fills the gap."
    elif health.last_success_ms is None:
        return Check(subject, "warning", "It was never collected.", "Run `gpuledger collect`.")
    elif now_ms - health.last_success_ms > STALE_MS:
        finding = f"It was last collected {ago(health.last_success_ms)}."
        cure = "Run `gpuledger service`, or `gpuledger collect` from cron."
    elif health.last_records_ms is None or now_ms - health.last_records_ms > STALE_MS:
        last = "never gave records"
        if health.last_records_ms:
            last = f"last gave records {ago(health.last_records_ms)}"
        cure = "Check that it still records GPUs, and that this user may see them."
        return Check(subject, "warning", f"It answers, but {last}.", cure)
    else:
        return Check(subject, "ok", f"It was last collected {ago(health.last_success_ms)}.")
    # A source that is not configured may have been retired.
    return Check(subject, "problem" if configured else "warning", finding, cure)


def check_machine() -> list[Check]:
    """Which schedulers and GPUs it can read. One of them is enough."""
    sacct, kubeconfig, gpus = shutil.which("sacct"), _kubeconfig(), _gpus()
    is_usable = bool(sacct or kubeconfig or (gpus and gpus.status == "ok"))

    def absent(subject: str, finding: str, user: str, cure: str) -> Check:
        if is_usable:
            return Check(subject, "ok", f"{finding}, which only {user} needs.")
        return Check(subject, "warning", f"{finding}.", f"For {user}, {cure}.")

    checks = [
        Check("Slurm", "ok", f"sacct is at {sacct}.")
        if sacct
        else absent("Slurm", "The path has no sacct", "Slurm", "use a login node"),
        Check("Kubernetes", "ok", f"There is a kubeconfig at {kubeconfig}.")
        if kubeconfig
        else absent("Kubernetes", "There is no kubeconfig", "Kubernetes", "set KUBECONFIG"),
        gpus or absent("GPUs", "There is no NVIDIA driver", "`watch`", _TO_WATCH),
    ]
    if not is_usable:
        cure = "Name a Prometheus below, give exported files, or try `gpuledger demo`."
        checks.append(Check("sources", "problem", "There is nothing to read here.", cure))
    return checks


def _kubeconfig() -> str | None:
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = map(os.path.expanduser, listed.split(os.pathsep))
    return next((path for path in paths if os.access(path, os.R_OK) and Path(path).is_file()), None)


def _gpus() -> Check | None:
    """None where no driver is installed."""
    try:
        cards = find_cards()
    except InputError as error:
        if error.cause == NO_DRIVER:
            return None
        finding = f"{error.cause[0].upper()}{error.cause[1:]}."
        return Check("GPUs", "warning", finding, f"For `watch`, {_TO_WATCH}.")
    if failed := [f"GPU {card.index} ({card.fault})" for card in cards if card.fault]:
        return Check("GPUs", "problem", f"{listing(failed)} cannot be read.", "See `nvidia-smi`.")
    models = Counter(card.model for card in cards)
    found = listing([f"{count} × {model}" for model, count in models.items()])
    return Check("GPUs", "ok", f"{found}. Measure a run with `gpuledger watch -- COMMAND`.")


def starter_for(config: Config, named: Sources) -> Starter:
    """For the sources that are named, and else for the scheduler that this machine reaches."""
    slurm, kubernetes = bool(named.slurm), bool(named.kubernetes)
    if not (slurm or kubernetes):
        slurm, kubernetes = bool(shutil.which("sacct")), bool(_kubeconfig())
    urls = [source.url for source in named.prometheus]
    admin = os.environ.get("SUDO_USER") or os.environ.get("USER")
    return Starter(
        slurm, kubernetes, urls, zone_of(config).key, admin, _variables() if slurm else {}
    )


def _variables() -> dict[str, str]:
    """What this shell has for Slurm's commands, beyond the unit's own PATH."""
    found = {"SLURM_CONF": conf} if (conf := os.environ.get("SLURM_CONF")) else {}
    if (sacct := shutil.which("sacct")) and not shutil.which("sacct", path=_UNIT_PATH):
        found["PATH"] = f"{Path(sacct).absolute().parent}:{_UNIT_PATH}"
    return found


_OWNERS = """
    SELECT DISTINCT "user", team, cluster,
        list_filter(labels, lambda label: starts_with(label, 'gpuledger/notify=')) AS labels
    FROM owners WHERE start_ms < $end AND coalesce(end_ms, dusk_ms()) > $start
        AND coalesce(gpus, 1) > 0 AND job_id IS NOT NULL"""


def check_channels(config: Config) -> Iterator[Check]:
    """Whether the settings and secrets of mail and of each channel can be used."""
    notify = config.notify
    for name in notify.channels:
        yield _check_channel(notify, f"channel {name}", name)
    if notify.mail:
        yield _check_channel(notify, "mail", notify.mail.sender)
    if _is_wanted(config) and not notify.operator:
        finding = "The operator has no address, so gets no digest and no alerts."
        yield Check("operator", "warning", finding, "Give `notify.operator`.")


def check_owners(book: Book, report: Report) -> Iterator[Check]:
    """Whether the users and teams of recent jobs have addresses."""
    config, end_ms = book.config, to_ms(report.end)
    if not _is_wanted(config):
        return
    start_ms = max(to_ms(report.start), end_ms - RECENT_DAYS * DAY_MS)
    owners = [Owner(**row) for row in book.db.rows(_OWNERS, {"start": start_ms, "end": end_ms})]
    lost = {
        one.user or (f"jobs of {one.team}" if one.team else "jobs with no user or team")
        for one in owners
        if not addresses_of(config, one)
    }
    if lost:
        names = listing(sorted(lost), _MOST_NAMED)
        finding = f"These cannot be reached, so get no alert or warning: {names}."
        yield Check("owners", "warning", finding, "Give `notify.user_template` or `notify.users`.")
    elif owners:
        yield Check("owners", "ok", "The owner of every recent job has an address.")
    teams = {one.team for one in owners if one.team}
    if lost := {team for team in teams if not addresses_of(config, Owner(team=team))}:
        finding = f"These have no address, so get no digest: {listing(sorted(lost), _MOST_NAMED)}."
        yield Check("teams", "warning", finding, "Give `notify.team_template` or `notify.teams`.")


def _is_wanted(config: Config) -> bool:
    in_use = any((key,) in config.location.lines for key in ("notify", "reclaim"))
    return in_use or config.alerts != Alerts()


def _check_channel(notify: Notify, subject: str, address: str) -> Check:
    if fault := fault_of(notify, address):
        cure = "Fix that for the user that runs `collect`, `digest` and `reclaim`."
        return Check(subject, "problem", f"It cannot be used: {fault}.", cure)
    return Check(subject, "ok", "Its settings can be used; no message was sent to try them.")
