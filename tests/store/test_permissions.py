import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest

from gpuledger.reclaim.journal import open_journal
from gpuledger.store.permissions import remove_others_rights, try_lock
from gpuledger.store.transaction import writing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="rights are POSIX's")


@pytest.fixture(params=[0o000, 0o077])
def any_umask(request):
    before = os.umask(request.param)
    yield
    os.umask(before)


def write(store):
    with writing(store) as transaction:
        transaction.put("things", "", pa.table({"n": [1]}))


def take_turn(store):
    with try_lock(store, "digest") as ours:
        assert ours


def keep_journal(store):
    with open_journal(store, create=True):
        pass


def modes(store):
    return {path.stat().st_mode & 0o777 for path in [store, *store.rglob("*")]}


@pytest.mark.parametrize("first", [write, take_turn, keep_journal])
def test_a_new_store_is_its_owners_alone(tmp_path, any_umask, first):
    store = tmp_path / "new" / "store"
    for step in (first, write, take_turn, keep_journal):
        step(store)
    assert modes(store) == {0o700, 0o600}


@pytest.mark.parametrize(
    ("made", "expected"),
    [(0o755, {0o750, 0o640}), (0o777, {0o770, 0o660}), (0o700, {0o700, 0o600})],
)
def test_a_folder_made_beforehand_keeps_its_groups_rights(tmp_path, any_umask, made, expected):
    (store := tmp_path / "store").mkdir()
    store.chmod(made)
    for step in (write, take_turn, keep_journal):
        step(store)
    assert modes(store) == expected


def test_a_folder_that_holds_other_files_is_left_open_and_the_store_in_it_is_not(tmp_path):
    (store := tmp_path / "site").mkdir()
    (store / "index.html").touch()
    for path in (store, store / "index.html"):
        path.chmod(0o755)
    write(store)
    remove_others_rights(store)
    open_to_all = [path for path in [store, *store.rglob("*")] if path.stat().st_mode & 0o007]
    assert open_to_all == [store, store / "index.html"]


def test_others_lose_their_rights_and_the_group_keeps_its_own(tmp_path):
    write(store := tmp_path / "store")
    keep_journal(store)
    for path in [store, *store.rglob("*")]:
        path.chmod(0o775 if path.is_dir() else 0o644)
    remove_others_rights(store)
    assert modes(store) == {0o770, 0o640}


MEMBERS = """
import os, sys
from pathlib import Path
import pyarrow as pa, pyarrow.parquet as pq
from gpuledger.reclaim.journal import open_journal
from gpuledger.store.manifest import load
from gpuledger.store.permissions import try_lock
from gpuledger.errors import InputError
from gpuledger.store.transaction import writing

def use(store, user):
    with try_lock(store, "acts"), open_journal(store, create=True), writing(store) as transaction:
        transaction.put("things", str(user), pa.table({"n": [user]}))
    return sorted(pq.ParquetFile(path).read()["n"][0].as_py() for path in store.rglob("*.parquet"))

use(Path(sys.argv[2]), 0)  # loads all modules while we may still read them
os.umask(0o077)
for user, groups in [(60001, [60000]), (60002, [60000]), (60003, [])]:
    os.setgroups(groups), os.setegid(user), os.seteuid(user)
    try:
        print(use(Path(sys.argv[1]), user))
    except InputError as error:
        print(error.cause)
        try:
            load(Path(sys.argv[1]))
        except InputError as error:
            print(error.cause)
    os.seteuid(0)
"""


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="only root can act as other users")
def test_members_of_the_group_write_in_turn_and_nobody_else_reads(tmp_path):
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, 0, 60000)
        Path(name).chmod(stat.S_IRWXU | stat.S_IRWXG)
        command = [sys.executable, "-c", MEMBERS, name, tmp_path / "own"]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    refused = "the store cannot be opened: Permission denied"
    assert printed.splitlines() == ["[60001]", "[60001, 60002]", refused, refused]
