"""Finds a wrong time zone by the jobs that ran while clocks changed."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from gpuledger.parsing.durations import HOUR_S
from gpuledger.parsing.files import InputFile

# One or two for each set of days on which clocks change. UTC stands for those that never do.
_ZONES = (
    *("UTC", "Europe/London", "Europe/Berlin", "Europe/Helsinki", "America/New_York"),
    *("America/Chicago", "America/Denver", "America/Los_Angeles", "America/Halifax"),
    *("Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland", "Asia/Jerusalem"),
    *("Asia/Beirut", "Africa/Cairo", "Africa/Casablanca", "America/Santiago"),
)
_MOST_JOBS = 500  # of those that are off, and as many of those that ran beside them


def check_zone(
    file: InputFile, start_s: np.ndarray, end_s: np.ndarray, length_s: np.ndarray
) -> None:
    """Refuses a file whose local times another zone would bring in line with its jobs' lengths.

    The times are as read, in epoch seconds. A job is left out of it by a length of NaN.
    """
    excess_s = np.abs(end_s - start_s - length_s)
    if not (off := np.abs(excess_s - HOUR_S) <= 1).any():
        return
    # Jobs that fit as they are speak against a change in their time. The longest span the most.
    beside = (excess_s <= 1) & (end_s > start_s[off].min()) & (start_s < end_s[off].max())
    longest = np.flatnonzero(beside)[np.argsort(-length_s[beside])]
    rows = np.concatenate([np.flatnonzero(off)[:_MOST_JOBS], longest[:_MOST_JOBS]])
    read_as = file.options.timezone
    jobs = [(_wall(start_s[n], read_as), _wall(end_s[n], read_as), length_s[n]) for n in rows]
    misfits = {name: _misfits(jobs, ZoneInfo(name)) for name in _ZONES}
    if (fewest := min(misfits.values())) >= _misfits(jobs, read_as):
        return
    fitting = [name for name in _ZONES if misfits[name] == fewest]
    if fitting[0] == "UTC":
        cure = "--timezone UTC fits, as does any whose clocks did not change then"
    else:
        others = f", as do {', '.join(fitting[1:])}" if fitting[1:] else ""
        cure = f"--timezone {fitting[0]} fits{others}"
    count = int(np.count_nonzero(off))
    raise file.error(
        f"read as {read_as}, {count:,} of its jobs would be an hour longer or shorter than it "
        "says, where clocks change, so the time zone is probably wrong",
        f"Give the zone that it was written in: {cure}.",
    )


def _wall(time_s: float, zone: ZoneInfo) -> datetime:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=time_s)).astimezone(zone)


def _misfits(jobs: list[tuple[datetime, datetime, float]], zone: ZoneInfo) -> int:
    def readings(wall: datetime) -> set[float]:  # two, in the hour that is repeated
        return {wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)}

    return sum(
        all(abs(to - since - length_s) > 1 for since in readings(start) for to in readings(end))
        for start, end, length_s in jobs
    )
