"""What `gpuledger service` does, and when."""

import re
from datetime import datetime, time, timedelta
from typing import Annotated, Literal

from gpuledger.config.section import SECONDS, Convert, Limits, Section, problem

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEKLY = re.compile(r"([a-z]{3,9})(?: +([01]?\d|2[0-3]):([0-5]\d))?")
_DEFAULT_HOUR = 8

Interval = Annotated[float, Limits(ge=1, le=31 * 86_400), SECONDS]


def _weekday_and_time(text: str) -> tuple[int, time]:
    """Monday is 0."""
    if match := _WEEKLY.fullmatch(text.strip().lower()):
        for number, name in enumerate(_WEEKDAYS):
            if name.startswith(match[1]):
                return number, time(int(match[2] or _DEFAULT_HOUR), int(match[3] or 0))
    cure = "Write it as `monday 08:00`, or leave the key out to send no digest."
    raise problem(f"{text[:40]!r} is not a weekday and a time", cure)


def _weekly(text: str) -> str:
    weekday, clock = _weekday_and_time(text)
    return f"{_WEEKDAYS[weekday]} {clock:%H:%M}"


def last_weekly(schedule: str, now: datetime) -> datetime:
    """The latest moment up to `now` that a text such as "monday 08:00" names, in `now`'s zone."""
    weekday, clock = _weekday_and_time(schedule)
    day = now.date() - timedelta(days=(now.weekday() - weekday) % 7)
    moment = datetime.combine(day, clock, now.tzinfo)
    # By timestamp, since a wall clock shows one hour twice in autumn.
    return moment if moment.timestamp() <= now.timestamp() else moment - timedelta(days=7)


class Service(Section):
    """By default it only reads: it sends no digest and frees no GPU."""

    host: Annotated[str, Limits(min_length=1)] = "127.0.0.1"
    """The address that the dashboard listens on. Any but loopback needs a way to sign in under
    `dashboard`. `--host` overrides it."""
    port: Annotated[int, Limits(ge=0, le=65_535)] = 8650
    """The port that the dashboard listens on. `--port` overrides it."""
    every_s: Interval = 60
    """The time from the start of one round of collecting and alerts to the next. `--every`
    overrides it."""
    digest: Annotated[str, Convert(after=_weekly)] | None = None
    """When to send last week's digest: a weekday and a time in the local zone, such as `monday
    08:00`. A weekday alone means 08:00. By default no digest is sent."""
    reclaim: Literal["off", "warn-only", "enforce"] = "off"
    """Whether to run `gpuledger reclaim` with `--warn-only`, with `--enforce`, or not at all."""
    reclaim_every_s: Interval = 300
    """The time from one run of reclaim to the next."""
    stuck_s: Interval = 3600
    """A round that makes no progress for this long counts as stuck, and `/healthz` then answers
    503."""
