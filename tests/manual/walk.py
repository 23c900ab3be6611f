"""Runs the `console` blocks of a page in one shell, as a reader would type them.

To renew the output that pages show: python -m tests.manual.walk PAGE...

`...` stands for what is left out: any lines where it is alone, and else any text of its line.
A block with `title="NAME"` is written to that file, or added to it with `title="NAME (add)"`.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path

_BLOCK = re.compile(r"^```(?P<info>\S[^\n]*)\n(?P<body>.*?)^```$", re.M | re.S)
_TITLE = re.compile(r'title="(?P<name>[^" ]+)(?P<add> \(add\))?"')
_COMMAND = re.compile(r"^\$ (?P<line>(?:.*\\\n)*.*)\n(?P<shown>(?:(?!\$ ).*\n)*)", re.M)
_ENDED = re.compile(r"\n@@ ended with (\d+)\n")
GAP = "..."


@dataclass
class Step:
    command: str
    span: tuple[int, int]  # of its output in the page
    shown: list[str]
    printed: list[str]
    code: int

    @property
    def ends_as_shown(self):
        return bool(self.code) == any(line.startswith("error: ") for line in self.shown)

    @property
    def prints_as_shown(self):
        pattern = "".join(r"(?:.*\n)*?" if s == GAP else _pattern(s) + "\n" for s in self.shown)
        return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in self.printed)))

    def renewed(self):
        """The lines shown, each run of them replaced by the printed lines that are most like it."""
        if self.prints_as_shown:
            return self.shown
        runs = [list(lines) for _, lines in groupby(self.shown, GAP.__eq__)]
        lines, at = [], 0
        for number, run in enumerate(runs):
            if run[0] == GAP:
                lines.append(GAP)
                continue
            start, end, opening = at, len(self.printed), run[:3]
            if number:
                start, _ = self._likest([(i, i + len(opening)) for i in range(at, end)], opening)
            if number < len(runs) - 1:
                _, end = self._likest([(start, i + 1) for i in range(start, end)], run)
            lines += [_kept(line, run) for line in self.printed[start:end]]
            at = end
        return lines if runs else self.printed

    def _likest(self, spans, shown):
        def likeness(span):
            words = (" ".join(lines).split() for lines in (shown, self.printed[slice(*span)]))
            return SequenceMatcher(None, *words, autojunk=False).ratio()

        return max(spans, key=likeness, default=(len(self.printed),) * 2)


def _pattern(shown):
    return ".*".join(map(re.escape, shown.split(GAP)))


def _kept(printed, shown):
    """The line as it was shown, with its gaps, if that still fits."""
    return next((line for line in shown if re.fullmatch(_pattern(line), printed)), printed)


def walk(page, home):
    """The steps of the page's text, run in the empty folder `home`."""
    script, commands = [], []
    for block in _BLOCK.finditer(page):
        if title := _TITLE.search(block["info"]):
            target = f"{'>>' if title['add'] else '>'}{shlex.quote(title['name'])}"
            script.append(f"printf %s {shlex.quote(block['body'])} {target}")
        elif block["info"] == "console":
            for command in _COMMAND.finditer(page, *block.span("body")):
                script += [command["line"], r"printf '\n@@ ended with %d\n' $?"]
                commands.append(command)
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)],
        cwd=home,
        env=_environment(home),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    *parts, _ = _ENDED.split(done.stdout.replace(str(home), "~"))
    assert len(parts) == 2 * len(commands), done.stdout
    return [
        Step(one["line"], one.span("shown"), _lines(one["shown"]), _lines(printed), int(code))
        for one, printed, code in zip(commands, parts[::2], parts[1::2], strict=True)
    ]


def _lines(text):
    return [line.rstrip() for line in text.strip("\n").splitlines()]


def _environment(home):
    inherited = ("PYTHONPATH", "OPENBLAS_NUM_THREADS")
    return {name: os.environ[name] for name in inherited if name in os.environ} | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "HOME": str(home),
        "GPULEDGER_SYSTEM_DIR": str(home / "etc"),
        "COLUMNS": "100",
        "LC_ALL": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",  # so that the two streams keep their order
        "TZ": "UTC",
    }


def renew(path):
    page = path.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as home:
        steps = walk(page, Path(home).resolve())
    for step in reversed(steps):
        if not step.ends_as_shown:
            print(f"{path}: exit code {step.code} from: {step.command}")
        if not step.prints_as_shown:
            start, end = step.span
            page = page[:start] + "".join(f"{line}\n" for line in step.renewed()) + page[end:]
    path.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        renew(Path(name))
