"""Writing a result to the file that an option names."""

import os
from contextlib import suppress
from pathlib import Path

from gpuledger.errors import NO_ROOM, InputError


def save(path: Path, content: bytes, option: str) -> None:
    """A file that is cut short is emptied: it might be read."""
    opened = False
    try:
        with path.open("wb") as file:
            opened = True
            file.write(content)
    except OSError as error:
        if opened:
            with suppress(OSError):  # a device has no length
                os.truncate(path, 0)
        cause = f"the result cannot be written: {error.strerror}"
        cure = "Make room, or choose" if error.errno in NO_ROOM else "Choose"
        raise InputError(cause, f"{cure} another {option}.", file=path) from error
