from contextlib import chdir
from pathlib import Path

import pytest

from gpuledger.config import Config
from gpuledger.ingest.files import Inputs
from gpuledger.ingest.importing import import_files
from tests.store.sites import hour_of_work


@pytest.fixture(scope="session")
def first_hour_store(tmp_path_factory):
    """To be copied."""
    with chdir(folder := tmp_path_factory.mktemp("first-hour")):
        import_files(Inputs(hour_of_work(0)), Config(store=Path("store"), timezone="UTC"))
    return folder / "store"
