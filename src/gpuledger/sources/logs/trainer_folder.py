"""What the files that a Hugging Face Trainer saves say of how it trained."""

from contextlib import suppress
from pathlib import Path

from gpuledger.catalog.models import find_model
from gpuledger.parsing.text import as_text
from gpuledger.records.batch import Notice
from gpuledger.sources.logs.log import Log
from gpuledger.sources.logs.settings import LARGEST_CONFIG_BYTES, parse_json

# Of FSDP, and of ZeRO stage 3.
_SHARDS = ("pytorch_model_fsdp*", "global_step*/*zero_pp_rank_*_model_states.pt")


def note_adapters(log: Log, folder: Path) -> None:
    """PEFT saves its own configuration in place of the model's, and names the model there."""
    if not (path := _saved(folder, "adapter_config.json")):
        return
    log.trained = "part"
    with suppress(OSError, ValueError, AttributeError), path.open("rb") as file:
        config = parse_json(as_text(file.read(LARGEST_CONFIG_BYTES)))
        # The backward pass stops at the lowest layer that has an adapter.
        if config.get("layers_to_transform") is None:
            log.trained = "adapters"
        log.shape = log.shape or find_model(str(config.get("base_model_name_or_path")))


def has_shards(folder: Path) -> bool:
    """Whether each process held only a part of the weights."""
    return any(_saved(folder, pattern) for pattern in _SHARDS)


def forget_flops(log: Log) -> list[Notice]:
    """Of a sharded model, the Trainer counts just the weights that one process holds."""
    steps = [event for event in log.events if event["kind"] == "step"]
    counted = any(step["flops"] for step in steps)
    for step in steps:
        step["flops"] = None
    if not counted or any(step.get("tokens") for step in steps):
        return []
    if log.file.options.seq_len and any(step.get("samples") for step in steps):
        return []
    text = (
        f"{log.file.path.name} is of a sharded model, of which total_flos may count only a part, "
        "so it gives no MFU. Set include_num_input_tokens_seen in the TrainingArguments."
    )
    return [Notice("sharded_count", text)]


def _saved(folder: Path, pattern: str) -> Path | None:
    with suppress(OSError):
        for where in pattern, f"checkpoint-*/{pattern}":
            if path := min(folder.glob(where), default=None):
                return path
    return None
