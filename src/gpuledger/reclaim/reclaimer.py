"""One live run, which takes each idle or hung workload one step further."""

import time
from collections.abc import Sequence
from dataclasses import replace

from gpuledger.config import Config
from gpuledger.config.reclaim import Place
from gpuledger.notify import Message, Owner, addresses_of, send
from gpuledger.reclaim import notifications, rules
from gpuledger.reclaim.journal import Case, Journal, now_ms
from gpuledger.reclaim.results import Action
from gpuledger.reclaim.rules import Survey, action_of
from gpuledger.reclaim.workloads import Declined, JobStatus, Scheduler, Workload
from gpuledger.records.times import from_ms
from gpuledger.render import dates
from gpuledger.sources.live import SourceError

CONFIRM_WAIT_S = 5.0
LONGEST_RELEASE_MS = 15 * 60_000
Outcome = tuple[str, str]  # and its detail
Result = tuple[Workload, str, Outcome, rules.Notice | None]  # the second is the finding


class Reclaimer:
    def __init__(
        self, config: Config, zone: str, journal: Journal, schedulers: Sequence[Scheduler]
    ) -> None:
        self._config, self._rules, self._zone = config, config.reclaim, zone
        self._journal, self._schedulers = journal, schedulers
        self._actions_left = config.reclaim.max_actions

    def run(self, found: Survey, *, enforce: bool) -> list[Action]:
        cases, done = self._journal.cases(), list[Result]()
        # Those already warned go first: slow mail must not age the evidence that they go on.
        waiting = {key for key, case in cases.items() if case.notice}
        for workload, verdicts in sorted(found.judged, key=lambda pair: pair[0].key not in waiting):
            case, finding = cases.get(workload.key, Case()), verdicts.finding(0)
            if self._journal.is_claimed(workload):
                continue
            if notice := case.notice:
                lapsed = found.at_ms - case.borne_out_ms > rules.LAPSE_MS
                if lapsed or rules.is_cleared(notice, verdicts, 0):
                    case.notice, step = None, "lapsed" if lapsed else "cleared"
                    self._journal.save(workload, case, step)
                    if not finding:
                        done.append((workload, notice.finding, (step, ""), notice))
            if finding:
                outcome = self._advance(workload, finding, case, found, enforce)
                if outcome:
                    done.append((workload, finding, outcome, case.notice))
        return [
            replace(
                action_of(workload, finding, outcome),
                detail=detail,
                warned_ms=notice.warned_ms if notice else None,
                reclaimed_ms=self._journal.acted_ms(workload),
            )
            for workload, finding, (outcome, detail), notice in [*done, *self._confirm(done)]
            if outcome != "acted"
        ]

    def _advance(
        self, workload: Workload, finding: str, case: Case, found: Survey, enforce: bool
    ) -> Outcome | None:
        place = workload.place(self._rules)
        if self._rules.enforce and place is None:
            return "unlisted", ""
        if stop := found.implausible.get(workload.lead.cluster):
            self._journal.note(workload, "stopped", stop)
            return "stopped", ""
        place = place if enforce and rules.allows_freeing(finding, place) else None
        try:
            if (scheduler := self._scheduler(workload)) is None:
                return "unlisted", "No scheduler under `collect` is of its cluster."
            if (status := scheduler.look(workload, place)) is None:
                return None
        except SourceError as error:
            return self._noted(workload, "failed", error.cause)
        if place and status.requests and case.comment and not status.comment:
            status = self._restore_comment(workload, scheduler, case.comment, status)
        if status.comment or not status.requests:  # else it is still to be put back
            case.comment = status.comment
        case.borne_out_ms = found.at_ms
        if status.fate and status.fate != case.fate:  # nothing is done that was not announced
            case.notice = None
        if not enforce and case.notice and case.notice.is_due(found.at_ms):
            # The announced time passed with no action, so enforcing again needs a new warning.
            case.notice = replace(case.notice, deadline_ms=None)
        if outcome := self._hear(workload, case, status):
            return outcome
        # By the readings' clock: work in the last minute of grace must have had time to show.
        step = rules.next_step(finding, case.notice, status.fate is not None, found.at_ms)
        if step == "free" and place:
            if now_ms() - found.at_ms > self._rules.stale_s * 1000:
                return self._noted(workload, "deferred", "This run's evidence has gone stale.")
            return self._free(workload, finding, scheduler, place, status)
        if step == "warn":
            left_s = notifications.left_s(case, self._rules)
            message = notifications.warning(workload, finding, status, self._rules, left_s)
            if error_text := self._tell(workload, message):
                return self._noted(workload, "unreachable", error_text)
            deadline_ms = now_ms() + round(self._rules.grace_s * 1000) if status.fate else None
            still_from_ms = found.at_ms - round(self._rules.idle_s * 1000)
            case.notice = rules.Notice(finding, still_from_ms, now_ms(), deadline_ms)
            case.fate = status.fate
            self._journal.save(workload, case, "warned", message.title)
        detail = f"It is not freed: {status.barrier}." if status.barrier else ""
        if status.fate and case.notice and case.notice.deadline_ms:
            detail = f"To be {status.fate} from {self._time(case.notice.deadline_ms)}."
        return "warned" if step == "warn" else "waiting", detail

    def _restore_comment(
        self, workload: Workload, scheduler: Scheduler, comment: str, status: JobStatus
    ) -> JobStatus:
        """A request that was typed by hand took the comment's place. It is heard in any case."""
        try:
            scheduler.restore_comment(workload, comment)
            return scheduler.look(workload, workload.place(self._rules)) or status
        except SourceError as error:
            self._journal.note(workload, "failed", error.cause)
            return status

    def _hear(self, workload: Workload, case: Case, status: JobStatus) -> Outcome | None:
        """An outcome where the owner's request, or an answer still owed, holds things up."""
        new = [text for text in status.requests if text not in case.requests]
        case.requests = list(status.requests)
        step = notifications.answer(case, new, self._rules, now_ms(), self._zone) if new else ""
        self._journal.save(workload, case, step, str(case.reply))
        if case.reply:
            if error := self._tell(workload, notifications.reply(workload, case.reply, status)):
                return self._noted(workload, "unreachable", error)
            case.reply = None
            self._journal.save(workload, case, "answered")
        if now_ms() < case.extended_until_ms:
            return "extended", f"Left alone until {self._time(case.extended_until_ms)}."
        return None

    def _free(
        self,
        workload: Workload,
        finding: str,
        scheduler: Scheduler,
        place: Place,
        status: JobStatus,
    ) -> Outcome | None:
        if not self._actions_left:
            return self._noted(workload, "deferred", "This run has reached max_actions.")
        why = notifications.reason(workload, finding, self._rules)
        if not self._journal.claim(workload, f"To be {status.fate}, as {why}."):
            return None
        self._actions_left -= 1
        try:
            scheduler.free(workload, place, status, why)
        except Declined as refusal:
            self._actions_left += 1
            self._journal.withdraw(workload, refusal.step, str(refusal))
            return refusal.step, str(refusal)
        except SourceError as error:
            self._journal.note(workload, "failed", error.cause)
            return "acted", ""
        self._journal.note(workload, "acted", str(status.fate))
        if error_text := self._tell(workload, notifications.freed(workload, status, why)):
            self._journal.note(workload, "unreachable", error_text)
        return "acted", ""

    def _confirm(self, done: Sequence[Result]) -> list[Result]:
        """Every intent that is still open, this run's or a killed one's. None is acted on again."""
        fresh = {workload.key for workload, _, (outcome, _), _ in done if outcome == "acted"}
        cases, results = self._journal.cases(), []
        until_s = time.monotonic() + CONFIRM_WAIT_S
        for workload in self._journal.unconfirmed():
            outcome = self._await(workload, until_s if workload.key in fresh else 0)
            notice = cases.get(workload.key, Case()).notice
            results.append((workload, notice.finding if notice else "idle", outcome, notice))
        return results

    def _await(self, workload: Workload, until_s: float) -> Outcome:
        try:
            scheduler = self._scheduler(workload)
            while not (scheduler and scheduler.has_let_go(workload)):
                if time.monotonic() >= until_s:
                    acted_ms = self._journal.acted_ms(workload)
                    if acted_ms and now_ms() - acted_ms < LONGEST_RELEASE_MS:
                        return "releasing", "The scheduler has yet to free its GPUs."
                    words = "It still holds its GPUs. No action is repeated, so end it by hand."
                    return self._noted(workload, "unconfirmed", words)
                time.sleep(0.5)
        except SourceError as error:
            return self._noted(workload, "unconfirmed", error.cause)
        self._journal.confirm(workload)
        return "reclaimed" if self._journal.acted_ms(workload) else "ended", ""

    def _scheduler(self, workload: Workload) -> Scheduler | None:
        return next((each for each in self._schedulers if each.runs(workload)), None)

    def _tell(self, workload: Workload, message: Message) -> str | None:
        """Why it was not delivered, if it was not."""
        lead = workload.lead
        owner = Owner(lead.user, lead.team, lead.cluster or None, lead.labels)
        if not (addresses := addresses_of(self._config, owner)):
            return "Its owner has no address; see `notify` in the configuration."
        delivery = send(self._config, addresses, message)
        return None if delivery.delivered else delivery.error or "The message was not delivered."

    def _noted(self, workload: Workload, step: str, detail: str) -> Outcome:
        self._journal.note(workload, step, detail)
        return step, detail

    def _time(self, time_ms: int) -> str:
        return dates.moment(from_ms(time_ms), self._zone)
