"""The --model of a planner: a preset, a config.json or a size."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from gpuledger.errors import InputError
from gpuledger.parsing import quantities

if TYPE_CHECKING:
    from gpuledger.catalog.models import ModelShape


def model_of(text: str) -> tuple["ModelShape", int | None]:
    """With the sequence length, if @ gives one."""
    from gpuledger.plan import names
    from gpuledger.sources.logs.settings import stated_model

    if (
        not re.fullmatch(r"(?i)[\d.,]{1,30}(e\d{1,2}| ?[a-z]{1,8})?", text.strip())
        or Path(text).exists()
    ):
        return stated_model(text)
    parameters = quantities.count(text, "--model")
    if not names.SMALLEST <= parameters <= names.LARGEST:
        raise InputError(f"--model {text!r} is out of range", "Give from 50M to 20T parameters.")
    return names.typical_shape(parameters, f"a dense {text.strip().upper()} model"), None
