"""Completion and progress, with real shells and a real terminal."""

import contextlib
import io
import os
import pty
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

from gpuledger import progress
from gpuledger.catalog import Catalog
from gpuledger.cli import command_line, progress_lines
from gpuledger.cli.output import tell
from tests.commands import run, write
from tests.rigs.rig import require


def offered(line):
    *words, typed = line.split(" ")
    items = ShellComplete(command_line, {}, "gpuledger", "").get_completions(words, typed)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in items]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("rep", ["report", "replay"]),
        ("plan s", ["serve", "size"]),
        ("report --fu", ["--full"]),
        ("bill --format f", ["focus"]),
        ("report --by team,u", ["team,user"]),
        ("report --where te", ["team="]),
        ("report sac", ["<file>"]),
        ("report --store ", ["<dir>"]),
        ("mail o", ["on", "off"]),
        ("plan train --model llama-3-7", ["llama-3-70b"]),
        ("plan train --model ./", ["<file>"]),
        ("plan serve --precision int", ["int8", "int4"]),
    ],
)
def test_tab_offers(line, expected):
    assert offered(line) == expected


def test_every_gpu_that_tab_offers_is_known():
    names = offered("plan train --gpu ")
    assert "h100" in names and all(map(Catalog().find, names))


def read_until(terminal, end):
    seen = b""
    while end.encode() not in seen:
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 65536)
    return seen.decode()


@pytest.mark.parametrize("shell", ["bash --norc -i", "zsh -f -i", "fish --no-config --private -i"])
def test_a_real_shell_completes_a_line(shell, tmp_path):
    name = shell.split()[0]
    require(shutil.which(name), f"{name} is not installed")
    write("script", run("completion", name).out)
    write("sacct.txt")
    # It completes as gpuledger does, but only writes down a line that is run.
    write(
        "bin/gpuledger",
        "#!/bin/sh",
        f'[ "$_GPULEDGER_COMPLETE" ] && exec {sys.executable} -m gpuledger',
        'echo "$@" > typed; echo finished',
    ).chmod(0o755)
    variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "HOME": str(tmp_path)}
    terminal, other = pty.openpty()
    with subprocess.Popen(
        ["setsid", "--ctty", *shell.split()],
        stdin=other,
        stdout=other,
        stderr=other,
        env=os.environ | variables | {"TERM": "xterm"},
    ) as process:
        try:
            os.write(terminal, b"source ./script; printf 'rea%s\\n' dy\n")
            read_until(terminal, "ready")
            os.write(terminal, b"gpuledger report sac\t--where=te\tnlp --by team,us\t\n")
            read_until(terminal, "finished")
        finally:
            process.kill()
            os.close(terminal)
            os.close(other)
    assert Path("typed").read_text() == "report sacct.txt --where=team=nlp --by team,user\n"


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb"), os.fdopen(theirs, "w", encoding="utf-8") as stream:
        yield ours, stream


def test_long_work_shows_its_progress_and_wipes_it(terminal, monkeypatch):
    ours, stream = terminal
    monkeypatch.setattr(progress_lines, "DELAY_S", 0)
    with contextlib.redirect_stderr(stream), progress_lines.shown():
        for name in progress.each(["a.txt", "[red]\x1b[2J"], lambda name: f"Reading {name}"):
            if name != "a.txt":
                assert "Reading [red]\\x1b[2J" in read_until(ours, "1 of 2")
        tell("the end")
    assert read_until(ours, "the end\r\n").endswith("\x1b[1A\x1b[2Kthe end\r\n")


def test_short_work_and_a_log_get_no_progress(terminal, monkeypatch):
    ours, stream = terminal
    monkeypatch.setattr(progress_lines, "DELAY_S", 3600)
    with contextlib.redirect_stderr(stream), progress_lines.shown(), progress.task("Reading"):
        tell("the end")
    assert read_until(ours, "the end\r\n") == "the end\r\n"
    with contextlib.redirect_stderr(io.StringIO()), progress_lines.shown():
        assert progress.watcher() is None
