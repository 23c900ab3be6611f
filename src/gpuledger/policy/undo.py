"""The file that puts a cluster back as it was."""

import os
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from gpuledger.errors import InputError
from gpuledger.parsing.text import as_text
from gpuledger.policy.changes import Scheduler
from gpuledger.policy.show.results import Item

_MAX_BYTES = 16_000_000


class Undo(BaseModel):
    model_config = ConfigDict(extra="forbid")

    gpuledger_undo: Literal[1]
    scheduler: Scheduler
    cluster: str
    items: list[Item]  # in the order in which to restore them


def save_undo(undo: Undo, folder: Path, now: datetime) -> Path:
    """On disk when this returns, and never over an earlier one."""
    prefix = f"undo-{now.astimezone(UTC):%Y%m%dT%H%M%SZ}-"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(".json", prefix, folder)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(undo.model_dump_json(indent=2) + "\n")
            file.flush()
            os.fsync(descriptor)
    except OSError as error:
        cause = f"the undo file cannot be saved, so nothing was changed: {error.strerror}"
        raise InputError(cause, "Choose another --undo-dir.", file=folder) from None
    return Path(name)


def load_undo(path: Path) -> Undo:
    try:
        with path.open("rb") as file:
            return Undo.model_validate_json(as_text(file.read(_MAX_BYTES)))
    except OSError as error:
        cause = f"it cannot be read: {error.strerror}"
        raise InputError(cause, "Check the path.", file=path) from None
    except ValidationError:
        cure = "Give --undo a file that `policy apply --yes` saved. A policy goes without --undo."
        raise InputError("this is not a whole undo file", cure, file=path) from None
