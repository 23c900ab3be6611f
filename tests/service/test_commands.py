"""Commands that ask a running service."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from pytest import approx

from gpuledger.client.credentials import HEADER
from gpuledger.config.server import Server
from tests.commands import answer, run, write
from tests.service.cluster import TOKENS
from tests.service.servers import impostor, serving

pytestmark = pytest.mark.xdist_group("dashboard")

OTHERS = re.compile("secret|onerror")
COMPARED = ("--compare", "2026-03-02T00:00..2026-03-02T12:00")


@pytest.fixture(scope="module")
def url(app):
    with serving(app) as address:
        yield address


@pytest.fixture(autouse=True)
def token(isolated, monkeypatch):
    def use(who):
        monkeypatch.setenv("GPULEDGER_TOKEN", TOKENS.get(who, who))

    use("admin")
    return use


@pytest.mark.parametrize(
    ("variables", "command"),
    [
        ({"COLUMNS": "62", "FORCE_COLOR": "1", "TERM": "xterm"}, ("report", "--by", "team")),
        ({}, ("report", "--format", "html", "--where", "team=n*", *COMPARED)),
        ({"COLUMNS": "90"}, ("job", "2", "--timezone", "Asia/Tokyo", "--rate", "3")),
        ({}, ("findings", "--format", "csv", "--top", "1")),
        ({}, ("budgets", "--format", "json", "--month", "2026-03")),
        ({}, ("budgets", "--month", "2026-03", "--end", "2026-03-05")),
        ({}, ("report", "--full")),
        ({}, ("job", "--where", "team=nlp")),
        ({}, ("report", "--where", "tem=nlp")),
    ],
)
def test_an_admin_gets_what_the_store_itself_gives(url, config, monkeypatch, variables, command):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    local = run(*command, "--config", config.location.file)
    assert run(*command, "--server", url) == local
    assert ("\x1b[" in local.out) == ("FORCE_COLOR" in variables)


def test_a_team_gets_its_own_part(url, token):
    token("nlp")
    commands = ("report", "--format", "html", *COMPARED), ("job", "5"), ("findings",), ("budgets",)
    for command in commands:
        outcome = run(*command, "--server", url)
        assert (outcome.code, OTHERS.findall(outcome.said)) == (0, []), outcome.err
    assert answer("job", "1", "--server", url)["gpu_hours"]["allocated"] == approx(20)
    listed = answer("job", "--server", url)["jobs"]
    assert [(one["job_id"], one["team"]) for one in listed] == [(i, "nlp") for i in "251"]
    theirs, none = (run("job", job_id, "--server", url) for job_id in ("secretjob", "404"))
    assert (theirs.code, theirs) == (2, none)
    assert "not yours" in run("report", "--where", "team=secretteam", "--server", url).err


def test_the_configuration_names_the_service_and_no_database_is_loaded(url):
    write("etc/gpuledger.yaml", f"server: {url}", "rate: 9")
    heavy = "duckdb", "pyarrow", "numpy", "pydantic", "httpx"
    program = f"""
import sys
from gpuledger import cli
for command in (["job", "1"], ["now"], ["report"], ["findings"], ["budgets"]):
    try:
        cli.run(command)
    except SystemExit:
        pass
print("loaded:", [name for name in {heavy} if name in sys.modules])"""
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.stdout.endswith("loaded: []\n"), done.stderr
    assert "$8.00" in done.stdout  # 4 GPU-hours at the service's rate
    assert "not connected to a scheduler" in done.stderr


def test_files_or_a_store_are_read_here(monkeypatch):
    with impostor() as (url, got):
        write("gpuledger.yaml", f"server: {url}")
        for local in (["--store", "mine"], ["--server", "none"]):
            assert "the store is empty" in run("report", *local).err
        assert "missing.csv" in run("report", "missing.csv").err
        assert "Leave out" in run("report", "jobs.csv", "--server", url).err
        monkeypatch.setenv("GPULEDGER_STORE", "mine")
        assert "the store is empty" in run("report").err
    assert got == []


def test_output_goes_to_the_file(url):
    assert run("budgets", "--server", url, "--format", "csv", "--output", "out.csv").out == ""
    assert "nlp" in Path("out.csv").read_text()


def test_what_a_server_is_sent_opens_nothing_else(url):
    with impostor() as (other, got):
        run("budgets", "--server", other)
    ((path, headers),) = got
    assert TOKENS["admin"] not in str(got)
    with httpx.Client(base_url=url, trust_env=False) as relay:
        for sent in (headers[HEADER], headers[HEADER].replace(other, url)):
            assert relay.post(path, headers={HEADER: sent}).status_code == 401


def test_a_credential_is_good_once_and_for_its_own_request(url, monkeypatch):
    sent = []
    monkeypatch.setattr(
        "gpuledger.client.requests._exchange", lambda *request: sent.append(request) or (502, b"")
    )
    run("budgets", "--server", url)
    ((_, target, headers),) = sent
    with httpx.Client(base_url=url, headers=headers, trust_env=False) as client:
        targets = "api/v1/link", target.replace("budgets", "report"), target, target
        assert [client.post(one).status_code for one in targets] == [401, 401, 200, 401]


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (302, b"", "must let POST /api/v1/command through"),
        (200, b"<html>", "not as gpuledger's service does"),
        (200, b'{"status": "success"}', "not as gpuledger's service does"),
        (502, b"", "cannot reach the service"),
        (500, b"", "its log has the cause"),
    ],
)
def test_another_kind_of_answer_is_explained_and_not_followed(status, body, words):
    with impostor(status, body) as (url, got):
        outcome = run("report", "--server", url)
    assert (outcome.code, words in outcome.err, len(got)) == (2, True, 1)


def test_a_server_cannot_drive_the_terminal():
    reply = {"text": "\x1b[1ma\x1b]0;title\x07\n", "warnings": ["\x1b[2J"], "notes": ""}
    with impostor(200, json.dumps(reply).encode()) as (url, _):
        outcome = run("report", "--server", url)
    assert (outcome.out, outcome.err) == ("\x1b[1ma\\x1b]0;title\\x07\n", "warning: \\x1b[2J\n")


def test_a_service_that_is_down_or_refuses_says_so(url, token):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = run("report", "--server", f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert (down.code, "cannot be reached: Connection refused" in down.err) == (2, True)
    token("0123456789abcdefg")
    assert "refuses: that token is not known" in run("report", "--server", url).err
    token("")
    write("site.yaml", f"server: {{url: '{url}', user: no-such-account}}")
    assert "no account 'no-such-account'" in run("report", "--config", "site.yaml").err
    assert "not a plain URL" in run("report", "--server", "head:8650").err


def test_a_file_in_the_working_folder_does_not_choose_who_reads_credentials():
    with impostor() as (url, got):
        write("gpuledger.yaml", f"server: {{url: '{url}', user: root}}")
        assert ("--config gpuledger.yaml" in run("job", "1").err, got) == (True, [])


@pytest.mark.parametrize(
    "given",
    [
        "HTTP://Head:8650/gpus//",
        {"url": "https://head", "user": "12", "munge_socket": "/run/munge"},
        *({"url": "http://head", "munge_socket": path} for path in ("munge", ["/run"], None)),
        *({"url": "http://head", "user": ""}, {"url": "http://head", "usr": "a"}, {"user": "a"}),
        *("head:8650", "http://a:b@head", "http://head:99999", ["http://head"]),
    ],
)
def test_the_quick_reading_of_the_key_agrees_with_the_full_one(given):
    quick = Server.if_plain(given)
    try:
        full = Server.model_validate(given)
    except ValueError:
        assert quick is None
    else:
        assert quick == full or None in given.values()


def test_a_link_signs_one_browser_in(url, token):
    token("nlp")
    link = run("login", "--server", url).out.strip()
    with httpx.Client(base_url=url, trust_env=False) as browser:
        assert browser.get(link).headers["location"] == "./"
        assert browser.get("api/v1/budgets").json()["budgets"][0]["team"] == "nlp"
        assert browser.post("api/v1/link").status_code == 403  # a visit cannot prolong itself
        assert "used already" in browser.get(link).text
