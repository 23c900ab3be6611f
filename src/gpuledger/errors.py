"""The errors that a user can cure, and the notices that they should see."""

import errno
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG  # a full disk, a quota, or `ulimit -f`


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


@dataclass(frozen=True)
class Notice:
    """Something the user should know about a result, with its cure where there is one."""

    code: str
    text: str
