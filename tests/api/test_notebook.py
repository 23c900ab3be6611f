"""The example notebook, run by a real kernel."""

import tempfile
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

EXAMPLE = Path(__file__).parents[2] / "examples" / "ledger.ipynb"


def test_the_example_runs_and_shows_results_as_their_pages(tmp_path, monkeypatch):
    notebook = nbformat.read(EXAMPLE, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell("teams.slice(0, 2)"))
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    with tempfile.TemporaryDirectory() as sockets:  # their paths must be short
        kernel = AsyncKernelManager(transport="ipc", ip=f"{sockets}/kernel")
        NotebookClient(notebook, kernel, timeout=300).execute(cleanup_kc=True)

    shown = {
        cell.source.splitlines()[-1][:18]: output.data
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        if "data" in output
    }
    pages = {line: data["text/html"] for line, data in shown.items() if "text/html" in data}
    assert list(pages) == ["teams", "gpuledger.job(4820", ")", "gpuledger.plan_buy"]
    assert all(html.startswith("<iframe") for html in pages.values())
    assert "Findings" in pages["teams"]
    assert shown["teams.slice(0, 2)"]["text/plain"].startswith("pyarrow.Table")
    assert (tmp_path / "gpuledger-demo" / "teams.html").is_file()
