"""`findings`, `replay` and `explain` name both functions and subpackages."""

import subprocess
import sys
from importlib import metadata

import gpuledger

SCRIPT = """
import inspect, pickle, sys
import gpuledger
from gpuledger import InputError, Meter
assert not {"duckdb", "pyarrow", "numpy", "pydantic"} & set(sys.modules)

import gpuledger.explain  # before the function
from gpuledger import explain, replay
import gpuledger.replay.more_gpus as more_gpus  # after it
from gpuledger import *

for function in (explain, findings, replay):
    assert inspect.isfunction(function) and getattr(gpuledger, function.__name__) is function
    assert "a row for each" in function.__doc__ and "where" in str(inspect.signature(function))
    assert pickle.loads(pickle.dumps(function)) is function
assert gpuledger.replay.more_gpus is more_gpus
"""


def test_the_functions_are_found_in_any_order_and_only_when_asked_for():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


def test_the_version_is_the_installed_one():
    assert gpuledger.__version__ == metadata.version("gpuledger")


def test_a_dotted_path_still_leads_into_the_subpackage(monkeypatch):
    monkeypatch.setattr("gpuledger.findings.reports.WHOLE", "patched")
    assert sys.modules["gpuledger.findings.reports"].WHOLE == "patched"
    assert gpuledger.findings.__module__ == "gpuledger.api.ledger"
