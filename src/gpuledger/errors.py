"""The errors that a user can cure, and the notices that they should see."""

import errno
import re
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG  # a full disk, a quota, or `ulimit -f`


def how_to_install(extra: str) -> str:
    """A cure, which ends in the command that adds an extra to the Python that is running.

    It names the extra's packages, since gpuledger itself is on no registry.
    """
    import shlex
    from importlib import metadata, util

    marked = (line.partition(";") for line in metadata.requires("gpuledger") or ())
    packages = [name.strip() for name, _, marker in marked if extra in re.findall(r"\w+", marker)]
    # An environment that uv made has no pip.
    pip = [sys.executable, "-m", "pip", "install"]
    start = pip if util.find_spec("pip") else ["uv", "pip", "install", "--python", sys.executable]
    if not packages:  # an editable install that is older than the extra
        return f"In your clone of gpuledger, run: {shlex.join([*start, '-e', f'.[{extra}]'])}"
    return f"To install what is missing, run: {shlex.join([*start, *packages])}"


class InputError(Exception):
    """A file, option or store that cannot be used: where, why, and what to do about it."""

    def __init__(
        self, cause: str, cure: str, *, file: str | Path | None = None, line: int | None = None
    ) -> None:
        self.cause, self.cure, self.line = cause, cure, line
        self.file = None if file is None else str(file)
        place = f"{file}, line {line}: " if line else f"{file}: "
        super().__init__(f"{place if file else ''}{cause}\n{cure}")

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(InputError, file=self.file, line=self.line), (self.cause, self.cure)


class Note(UserWarning):
    """The Python warning for routine notes, such as the time zone that was assumed."""


@dataclass(frozen=True)
class Notice:
    """Something the user should know about a result, with its cure where there is one."""

    code: str
    text: str
