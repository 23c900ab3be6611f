"""One live run: each suspect is taken one step further."""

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
from gpuledger.reclaim.workloads import Declined, Scheduler, Sight, Subject
from gpuledger.records.times import from_ms
from gpuledger.render import dates
from gpuledger.sources.live import SourceError

CONFIRM_WAIT_S = 5.0
LONGEST_RELEASE_MS = 15 * 60_000
Outcome = tuple[str, str]  # and its detail
Result = tuple[Subject, str, Outcome, rules.Notice | None]  # the second is the finding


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
        for subject, verdicts in sorted(found.judged, key=lambda pair: pair[0].key not in waiting):
            case, finding = cases.get(subject.key, Case()), verdicts.finding(0)
            if self._journal.is_claimed(subject):
                continue
            if notice := case.notice:
                lapsed = found.at_ms - case.borne_out_ms > rules.LAPSE_MS
                if lapsed or rules.is_cleared(notice, verdicts, 0):
                    case.notice, step = None, "lapsed" if lapsed else "cleared"
                    self._journal.save(subject, case, step)
                    if not finding:
                        done.append((subject, notice.finding, (step, ""), notice))
            if finding:
                outcome = self._advance(subject, finding, case, found, enforce)
                if outcome:
                    done.append((subject, finding, outcome, case.notice))
        return [
            replace(
                action_of(subject, finding, outcome),
                detail=detail,
                warned_ms=notice.warned_ms if notice else None,
                reclaimed_ms=self._journal.acted_ms(subject),
            )
            for subject, finding, (outcome, detail), notice in [*done, *self._confirm(done)]
            if outcome != "acted"
        ]

    def _advance(
        self, subject: Subject, finding: str, case: Case, found: Survey, enforce: bool
    ) -> Outcome | None:
        place = subject.place(self._rules)
        if self._rules.enforce and place is None:
            return "unlisted", ""
        if stop := found.implausible.get(subject.lead.cluster):
            self._journal.note(subject, "stopped", stop)
            return "stopped", ""
        place = place if enforce and rules.allows_freeing(finding, place) else None
        try:
            if (scheduler := self._scheduler(subject)) is None:
                return "unlisted", "No scheduler under `collect` is of its cluster."
            if (sight := scheduler.look(subject, place)) is None:
                return None
        except SourceError as error:
            return self._noted(subject, "failed", error.cause)
        if place and sight.requests and case.comment and not sight.comment:
            sight = self._restore_comment(subject, scheduler, case.comment, sight)
        if sight.comment or not sight.requests:  # else it is still to be put back
            case.comment = sight.comment
        case.borne_out_ms = found.at_ms
        if sight.fate and sight.fate != case.fate:  # nothing is done that was not announced
            case.notice = None
        if outcome := self._hear(subject, case, sight):
            return outcome
        # By the readings' clock: work in the last minute of grace must have had time to show.
        step = rules.next_step(finding, case.notice, sight.fate is not None, found.at_ms)
        if step == "free" and place:
            if now_ms() - found.at_ms > self._rules.stale_s * 1000:
                return self._noted(subject, "deferred", "This run's evidence has gone stale.")
            return self._free(subject, finding, scheduler, place, sight)
        if step == "warn":
            left_s = notifications.left_s(case, self._rules)
            letter = notifications.warning(subject, finding, sight, self._rules, left_s)
            if error_text := self._tell(subject, letter):
                return self._noted(subject, "unreachable", error_text)
            deadline_ms = now_ms() + round(self._rules.grace_s * 1000) if sight.fate else None
            still_from_ms = found.at_ms - round(self._rules.idle_s * 1000)
            case.notice = rules.Notice(finding, still_from_ms, now_ms(), deadline_ms)
            case.fate = sight.fate
            self._journal.save(subject, case, "warned", letter.title)
        detail = f"It is not freed: {sight.barrier}." if sight.barrier else ""
        if sight.fate and case.notice and case.notice.deadline_ms:
            detail = f"To be {sight.fate} from {self._time(case.notice.deadline_ms)}."
        return "warned" if step == "warn" else "waiting", detail

    def _restore_comment(
        self, subject: Subject, scheduler: Scheduler, comment: str, sight: Sight
    ) -> Sight:
        """A request that was typed by hand took the comment's place. It is heard in any case."""
        try:
            scheduler.restore_comment(subject, comment)
            return scheduler.look(subject, subject.place(self._rules)) or sight
        except SourceError as error:
            self._journal.note(subject, "failed", error.cause)
            return sight

    def _hear(self, subject: Subject, case: Case, sight: Sight) -> Outcome | None:
        """An outcome where the owner's request, or an answer still owed, holds things up."""
        new = [text for text in sight.requests if text not in case.requests]
        case.requests = list(sight.requests)
        step = notifications.answer(case, new, self._rules, now_ms(), self._zone) if new else ""
        self._journal.save(subject, case, step, str(case.reply))
        if case.reply:
            if error := self._tell(subject, notifications.reply(subject, case.reply, sight)):
                return self._noted(subject, "unreachable", error)
            case.reply = None
            self._journal.save(subject, case, "answered")
        if now_ms() < case.extended_until_ms:
            return "extended", f"Left alone until {self._time(case.extended_until_ms)}."
        return None

    def _free(
        self, subject: Subject, finding: str, scheduler: Scheduler, place: Place, sight: Sight
    ) -> Outcome | None:
        if not self._actions_left:
            return self._noted(subject, "deferred", "This run has reached max_actions.")
        why = notifications.reason(subject, finding, self._rules)
        if not self._journal.claim(subject, f"To be {sight.fate}, as {why}."):
            return None
        self._actions_left -= 1
        try:
            scheduler.free(subject, place, sight, why)
        except Declined as refusal:
            self._actions_left += 1
            self._journal.withdraw(subject, refusal.step, str(refusal))
            return refusal.step, str(refusal)
        except SourceError as error:
            self._journal.note(subject, "failed", error.cause)
            return "acted", ""
        self._journal.note(subject, "acted", str(sight.fate))
        if error_text := self._tell(subject, notifications.freed(subject, sight, why)):
            self._journal.note(subject, "unreachable", error_text)
        return "acted", ""

    def _confirm(self, done: Sequence[Result]) -> list[Result]:
        """Every intent that is still open, this run's or a killed one's. None is acted on again."""
        fresh = {subject.key for subject, _, (outcome, _), _ in done if outcome == "acted"}
        cases, results = self._journal.cases(), []
        until_s = time.monotonic() + CONFIRM_WAIT_S
        for subject in self._journal.unconfirmed():
            outcome = self._await(subject, until_s if subject.key in fresh else 0)
            notice = cases.get(subject.key, Case()).notice
            results.append((subject, notice.finding if notice else "idle", outcome, notice))
        return results

    def _await(self, subject: Subject, until_s: float) -> Outcome:
        try:
            scheduler = self._scheduler(subject)
            while not (scheduler and scheduler.has_let_go(subject)):
                if time.monotonic() >= until_s:
                    acted_ms = self._journal.acted_ms(subject)
                    if acted_ms and now_ms() - acted_ms < LONGEST_RELEASE_MS:
                        return "releasing", "The scheduler has yet to free its GPUs."
                    words = "It still holds its GPUs, and an action is never repeated: see to it."
                    return self._noted(subject, "unconfirmed", words)
                time.sleep(0.5)
        except SourceError as error:
            return self._noted(subject, "unconfirmed", error.cause)
        self._journal.confirm(subject)
        return "reclaimed" if self._journal.acted_ms(subject) else "ended", ""

    def _scheduler(self, subject: Subject) -> Scheduler | None:
        return next((each for each in self._schedulers if each.runs(subject)), None)

    def _tell(self, subject: Subject, letter: Message) -> str | None:
        """Why it was not delivered, if it was not."""
        lead = subject.lead
        owner = Owner(lead.user, lead.team, lead.cluster or None, lead.labels)
        if not (addresses := addresses_of(self._config, owner)):
            return "Its owner has no address; see `notify` in the configuration."
        delivery = send(self._config, addresses, letter)
        return None if delivery.delivered else delivery.error or "The message was not delivered."

    def _noted(self, subject: Subject, step: str, detail: str) -> Outcome:
        self._journal.note(subject, step, detail)
        return step, detail

    def _time(self, time_ms: int) -> str:
        return dates.moment(from_ms(time_ms), self._zone)
