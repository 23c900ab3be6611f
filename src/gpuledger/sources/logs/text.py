"""What the logs that trainers print have in common."""

from gpuledger.sources.formats import is_job_output

import re
from collections.abc import Iterator
from datetime import UTC, datetime

from gpuledger.records.times import to_ms
from gpuledger.sources.base import InputFile
from gpuledger.sources.logs.log import Log

SEARCHED_CHARACTERS = 16 * 2**20

_LONGEST_LINE = 2**16
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_STAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d{1,6})?", re.ASCII)
# As torchtitan, NeMo and Megatron-Bridge tell of LoRA, and PEFT of what it trains.
_ADAPTERS = re.compile(
    r"LoRA training active|Adding [ld]ora to:|peft\.(?:canonical_)?[ld]ora\.\w*[LD]oRA"
    r"""|peft_scheme"?: "?lora|LoraConfig\("""
)
_TRAINABLE = re.compile(r"trainable params: ([\d,]{1,24}) \|\| all params: ([\d,]{1,24})\s")


def numbered_lines(log: Log) -> Iterator[tuple[int, str]]:
    """Numbered lines without colour codes. Readers search them, so ranks' prefixes do no harm.

    Any trainer may print that weights are frozen, so that is noted in `log` here.
    """
    with log.file.open_text() as text:
        for number, raw in enumerate(text, 1):
            line = _COLOURS.sub("", raw[:_LONGEST_LINE]).replace("\u00a0", " ")
            if ("ora" in line or "oRA" in line) and _ADAPTERS.search(line):
                log.trained = "adapters"
            elif (found := _TRAINABLE.search(line)) and found[1] != found[2]:
                log.trained = log.trained or "part"
            yield number, line


def searched_text(file: InputFile) -> str:
    """The text in which a format is looked for: a launcher may print much before the trainer."""
    if not is_job_output(file):
        return file.head
    with file.open_text() as text:
        return text.read(SEARCHED_CHARACTERS)


def line_time_ms(line: str) -> int | None:
    """The first date and time in the line, read as if it were UTC."""
    if not (found := _STAMP.search(line)):
        return None
    try:
        return to_ms(datetime.fromisoformat(found[0]).replace(tzinfo=UTC))
    except ValueError:
        return None
