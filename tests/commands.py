"""Running the command line inside the test's process, on files that the test writes."""

import contextlib
import io
import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from gpuledger import cli


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def said(self):
        """Both streams, on one line: a warning may be a footnote of the result."""
        return " ".join(f"{self.out} {self.err}".split())


def run(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            cli.run([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
    return Outcome(code, out.buffer.getvalue().decode(), err.getvalue())


def answer(*arguments):
    """The JSON of a command that must succeed."""
    outcome = run(*arguments, "--format", "json")
    assert outcome.code == 0, outcome.err or outcome.out
    return json.loads(outcome.out)


def follow(refusal, verb):
    """Run each command of that verb which a refusal printed, as it was printed."""
    lines = (line for line in refusal.err.splitlines() if line.startswith(f"  gpuledger {verb} "))
    commands = [shlex.split(line)[1:] for line in lines]
    assert (refusal.code, bool(commands)) == (2, True), refusal.err
    for command in commands:
        outcome = run(*command)
        assert outcome.code == 0, outcome.err


def write(name, *lines):
    """A file in the test's own folder."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def by_key(report):
    """A report's groups by their key's value, or by its values where it has several."""
    keys = (tuple(group["key"].values()) for group in report["groups"])
    return {
        key[0] if len(key) == 1 else key: group
        for key, group in zip(keys, report["groups"], strict=True)
    }
