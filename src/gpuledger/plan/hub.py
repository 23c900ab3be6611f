"""A model's `config.json` from the Hugging Face Hub, for `--model ORG/NAME`."""

import os
import re
from pathlib import Path

from gpuledger.catalog.models import find_model
from gpuledger.errors import InputError, how_to_install

_INSTEAD = "pass --model a copy of its config.json, a preset, or a size such as 8B."


def is_hub_name(text: str) -> bool:
    """ORG/NAME, unless it is a preset. What looks like a local path never leaves the machine."""
    named = re.fullmatch(r"(\w[\w.-]{0,95})/\w[\w.-]{0,95}", text, re.ASCII)
    if not named or text.lower().endswith(".json") or os.path.lexists(named[1]):
        return False
    return find_model(text) is None


def fetch_config(name: str) -> Path:
    """The file in huggingface_hub's cache, which also serves when the Hub cannot be reached."""
    try:
        from huggingface_hub import constants, errors, hf_hub_download
        from huggingface_hub.utils.tqdm import disable_progress_bars
    except ImportError as error:
        cause = f"--model {name} is no preset or file, and fetching it needs huggingface_hub"
        cure = f"{how_to_install('hub')}\nOr {_INSTEAD}"
        raise InputError(cause, cure) from error
    constants.HF_HUB_DISABLE_TELEMETRY = True
    if not constants.HF_HUB_DISABLE_PROGRESS_BARS:
        disable_progress_bars()
    try:
        return Path(hf_hub_download(name, "config.json"))
    except errors.GatedRepoError as error:
        cure = f"Accept its terms at huggingface.co/{name} and set HF_TOKEN. Or {_INSTEAD}"
        raise InputError(f"{name} is gated on the Hugging Face Hub", cure) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        cause = f"--model {name} is no preset or file, and the Hugging Face Hub shows no such model"
        cure = f"Check the name, and set HF_TOKEN if it is private. Or {_INSTEAD}"
        raise InputError(cause, cure) from error
    except errors.LocalEntryNotFoundError as error:
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        why = f"answered {status}" if status else "cannot be reached"
        cause = f"the config.json of {name} is not cached, and the Hugging Face Hub {why}"
        raise InputError(cause, f"Instead, {_INSTEAD}") from error
    except errors.EntryNotFoundError as error:
        cure = f"Name the model that it was made from. Or {_INSTEAD}"
        raise InputError(f"{name} has no config.json", cure) from error
    except Exception as error:  # its HTTP library, and so its errors, differ between versions
        cause = f"the config.json of {name} could not be fetched: {str(error)[:200]}"
        raise InputError(cause, f"Try again. Or {_INSTEAD}") from error
