"""Trying again after a failure that may pass, for every server that gpuledger talks to."""

from collections.abc import Callable
from typing import Any, TypeVar

WAITS_S: tuple[float, ...] = (0.5, 2.0)  # before the second try and the third
MAX_RETRY_AFTER_S = 30

Result = TypeVar("Result")


class TransientError(Exception):
    """A failure that may pass. An error's class has this as one of its bases."""

    retry_after = ""  # the server's Retry-After header


def is_transient(http_status: int) -> bool:
    return http_status == 429 or http_status >= 500


def retried(call: Callable[[], Result]) -> Result:
    """The result of the first try that raises no TransientError; the last try's error is raised."""
    from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

    return Retrying(
        retry=retry_if_exception_type(TransientError),
        stop=stop_after_attempt(len(WAITS_S) + 1),
        wait=_wait_s,
        reraise=True,
    )(call)


def _wait_s(state: Any) -> float:
    asked = state.outcome.exception().retry_after
    asked_s = min(float(asked), MAX_RETRY_AFTER_S) if asked.isdecimal() else 0
    # Tenacity asks for a wait after the last try too.
    return float(max((*WAITS_S, 0)[state.attempt_number - 1], asked_s))
