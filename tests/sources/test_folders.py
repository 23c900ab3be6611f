"""What a named folder gives, and what it must not leave out in silence."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpuledger.errors import InputError
from gpuledger.sources.files import list_files
from tests.commands import write


@contextmanager
def without_privilege():
    """Root may read anything."""
    user = os.geteuid()
    os.seteuid(user or 60001)
    try:
        yield
    finally:
        os.seteuid(user)


def test_hidden_files_and_stores_are_left_out():
    for name in ("b/2", "a", ".c", ".git/d", "store/gpuledger.sqlite", "store/data/e"):
        write(f"top/{name}", "x")

    assert list(list_files([Path("top")])) == [(Path("top/a"), False), (Path("top/b/2"), False)]


@pytest.mark.parametrize("mode", [0o000, 0o444], ids=["closed", "listed only"])
@pytest.mark.parametrize("named", ["", "march/jobs.csv"])
def test_what_is_out_of_reach_is_refused(mode, named):
    with tempfile.TemporaryDirectory() as top:
        write(f"{top}/february.csv", "x")
        closed = write(f"{top}/march/jobs.csv", "x").parent
        Path(top).chmod(0o755)
        closed.chmod(mode)
        refusal = pytest.raises(InputError, match=r"march.*: it cannot be read: Permission denied")
        with without_privilege(), refusal:
            list(list_files([Path(top, named)]))
