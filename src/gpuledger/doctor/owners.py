"""Whether messages can reach the people that they are for. Nothing is sent."""

from collections.abc import Iterator

from gpuledger.config import Config
from gpuledger.config.notify import Notify
from gpuledger.ledger.book import Book
from gpuledger.ledger.results import Report
from gpuledger.notify import Owner, addresses_of
from gpuledger.notify.services import fault_of
from gpuledger.records.times import DAY_MS, to_ms
from gpuledger.sources.live import Check

RECENT_DAYS = 30
_MOST_NAMED = 20
_OWNERS = """
    SELECT DISTINCT "user", team, cluster,
        list_filter(labels, lambda label: starts_with(label, 'gpuledger/notify=')) AS labels
    FROM owners WHERE start_ms < $end AND coalesce(end_ms, dusk_ms()) > $start
        AND coalesce(gpus, 1) > 0 AND job_id IS NOT NULL"""


def ways(config: Config) -> Iterator[Check]:
    notify = config.notify
    for name in notify.channels:
        yield _way(notify, f"channel {name}", name)
    if notify.mail:
        yield _way(notify, "mail", notify.mail.sender)
    if _is_wanted(config) and not notify.operator:
        finding = "The operator has no address, so gets no digest and no alerts."
        yield Check("operator", "warning", finding, "Give `notify.operator`.")


def reachable(book: Book, report: Report) -> Iterator[Check]:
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
        finding = f"These cannot be reached, so get no alert or warning: {_listed(lost)}."
        yield Check("owners", "warning", finding, "Give `notify.user_template` or `notify.users`.")
    elif owners:
        yield Check("owners", "ok", "The owner of every recent job has an address.")
    teams = {one.team for one in owners if one.team}
    if lost := {team for team in teams if not addresses_of(config, Owner(team=team))}:
        finding = f"These have no address, so get no digest: {_listed(lost)}."
        yield Check("teams", "warning", finding, "Give `notify.team_template` or `notify.teams`.")


def _is_wanted(config: Config) -> bool:
    in_use = bool(config.model_fields_set & {"notify", "reclaim"})
    return in_use or any(dict(config.alerts).values())


def _way(notify: Notify, subject: str, address: str) -> Check:
    if fault := fault_of(notify, address):
        cure = "Mend that for the user that runs `collect`, `digest` and `reclaim`."
        return Check(subject, "problem", f"It cannot be used: {fault}.", cure)
    return Check(subject, "ok", "Its settings can be used; no message was sent to try them.")


def _listed(names: set[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(sorted(names)[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
