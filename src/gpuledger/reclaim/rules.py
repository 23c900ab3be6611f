"""The steps from a verdict to an action. Live runs and the back-test both take them."""

from dataclasses import dataclass
from typing import Literal

from gpuledger.config.reclaim import Place, Reclaim
from gpuledger.reclaim.verdicts import Verdicts

# A warning that nothing has borne out for this long is given again before anything is freed.
LAPSE_MS = 6 * 3_600_000


@dataclass(frozen=True)
class Notice:
    """A warning that was delivered."""

    finding: str
    still_from_ms: int  # a sign of life after this clears it, however late its sample arrives
    warned_ms: int
    deadline_ms: int | None  # None: it said that nothing would be done


def is_cleared(notice: Notice, verdicts: Verdicts, at: int) -> bool:
    spun = notice.finding == "idle" and verdicts.spun_ms[at] > notice.still_from_ms
    return bool(spun or verdicts.stirred_ms[at] > notice.still_from_ms)


def next_step(
    finding: str | None, notice: Notice | None, may_free: bool, now_ms: int
) -> Literal["warn", "wait", "free"]:
    if finding is None:
        return "wait"
    if notice is None or (may_free and notice.deadline_ms is None):
        return "warn"
    due = notice.deadline_ms is not None and now_ms >= notice.deadline_ms
    return "free" if may_free and due else "wait"


def allows_freeing(finding: str | None, place: Place | None) -> bool:
    return finding == "idle" or (finding == "hung" and place is not None and place.hung)


def is_implausible(jobs: float, gpus: float, judged_gpus: float, rules: Reclaim) -> bool:
    """Many jobs that stop at once point to the telemetry or the storage, not to their owners."""
    return jobs >= rules.implausible_jobs and gpus > rules.implausible_share * judged_gpus + 1e-6
