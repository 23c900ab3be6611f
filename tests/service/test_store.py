"""A store that is empty, grows or breaks while it is served."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from fastapi.testclient import TestClient

from gpuledger.ingest.files import Inputs
from gpuledger.ingest.importing import import_files
from gpuledger.service import answers
from gpuledger.service.app import make_app
from gpuledger.store.transaction import writing
from tests.commands import run
from tests.service.cluster import T0, configure, table

pytestmark = pytest.mark.xdist_group("dashboard")

BUDGET = {"team": "nlp", "amount": 1, "per": "month"}


def add_job(config, job_id):
    rows = [(job_id, 1, T0, T0 + 7200)]
    import_files(Inputs([table("jobs.csv", "job_id,gpus,start,end", rows)]), config)


def test_an_empty_store_says_how_to_fill_it_and_is_left_uncreated():
    with TestClient(make_app(configure("."), generated=True), "http://localhost") as client:
        for page in ("/", "/jobs", "/job?id=1", "/nodes", "/findings", "/bills"):
            text = client.get(page).raise_for_status().text
            assert "gpuledger import" in text
            assert "Generated data" in text
        assert client.get("/metrics").raise_for_status().text == ""
        reply = client.get("/api/v1/report")
        assert (reply.status_code, "no records" in reply.json()["cause"]) == (404, True)
    assert not Path("store").exists()


def test_answers_are_kept_until_the_records_change(monkeypatch):
    config, asked, list_jobs = (
        configure(".", budgets=[BUDGET], dashboard={"open": True}),
        [],
        answers.list_jobs,
    )
    monkeypatch.setattr(answers, "list_jobs", lambda *given: asked.append(1) or list_jobs(*given))
    with TestClient(make_app(config), "http://localhost") as client:
        assert client.get("/api/v1/jobs").status_code == 404
        add_job(config, "1")
        (job,) = client.get("/api/v1/jobs").json()["jobs"]
        assert (job["cost"]["allocated"], job["ratios"]["activity"]) == (None, None)
        assert "no rate to bill by" in client.get("/bills").raise_for_status().text
        assert "gpuledger_cost{" not in client.get("/metrics").raise_for_status().text
        with writing(config.store) as transaction:
            transaction.manifest.state["a cursor"] = "moved"
        client.get("/api/v1/jobs")
        assert len(asked) == 1
        add_job(config, "2")
        assert client.get("/api/v1/jobs").json()["page"]["total"] == 2

        for path in config.store.rglob("*.parquet"):
            path.unlink()
        reply = client.get("/api/v1/report")
        assert (reply.status_code, "damaged" in reply.json()["cause"]) == (503, True)


def test_the_command_serves_on_loopback_until_interrupted():
    command = [Path(sys.executable).with_name("gpuledger"), "dashboard", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url, port = re.search(
                r"(http://127.0.0.1:(\d+)/\S*)", server.stderr.readline()
            ).groups()
            assert httpx.get(url.split("?")[0], timeout=60, trust_env=False).status_code == 401
            assert "No records yet" in httpx.get(url, timeout=60, trust_env=False).text
            second = run("dashboard", "--port", port)
            assert (second.code, "cannot listen" in second.err) == (2, True)
            server.send_signal(signal.SIGINT)
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()


def test_the_demo_refuses_a_reports_options_beside_dashboard():
    outcome = run("demo", "--dashboard", "--by", "team")
    assert (outcome.code, "prints no report" in outcome.err) == (2, True)
