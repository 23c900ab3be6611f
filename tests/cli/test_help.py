import re
import shlex
import subprocess
import sys

import click
import pytest

from gpuledger.cli import command_line
from gpuledger.cli.overview import AUDIENCES, commands_by_audience, topic_page
from gpuledger.errors import how_to_install
from scripts.reference import path_of
from tests.commands import run

COMMANDS = {
    name: one
    for group in commands_by_audience(command_line).values()
    for name, one in group.items()
}


def test_help_loads_no_heavy_library():
    code = (
        "import sys; from gpuledger.cli import run\n"
        "try: run(['--help'])\n"
        "finally: print(sorted({'duckdb', 'pyarrow', 'numpy', 'yaml', 'vl_convert', 'jinja2',"
        " 'rich'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("[]\n")


def test_the_bare_command_lists_every_command_under_its_users_with_an_example(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shown = run()
    assert shown == run("--help") and shown.code == 0
    listed = [name for names in AUDIENCES.values() for name in names]
    assert sorted(listed) == sorted(command_line.list_commands(None))
    assert all(f"$ gpuledger {name}" in shown.out for name in COMMANDS)
    assert max(map(len, shown.out.splitlines())) <= 80


@pytest.mark.parametrize("name", COMMANDS)
def test_every_example_parses(name):
    command = COMMANDS[name]
    for example in command.examples:
        words = shlex.split(example.replace("\\\n", "").partition(" >> ")[0])
        start = ["gpuledger", *name.split()]
        assert words[: len(start)] == start
        command.make_context(name, words[len(start) :]).close()


def test_every_option_is_explained_in_a_sentence_and_every_command_has_a_page():
    for name, command in COMMANDS.items():
        assert (path_of("commands").parents[1] / topic_page(name)).exists(), name
        for one in command.params:
            text = one.help if isinstance(one, click.Option) else one.meaning
            assert re.fullmatch(r"[A-Z].*\.", text) and not text.startswith("Default"), one.opts


def test_a_missing_extra_is_installed_by_its_own_packages_into_this_python():
    words = shlex.split(how_to_install("ray").partition("run: ")[2])
    assert sys.executable in words and "install" in words
    assert re.fullmatch(r"ray>=[0-9.]+", words[-1])
