"""The mail at a job's end, through a real mail server on loopback."""

import getpass
import json
import re

import pytest
from fastapi.testclient import TestClient

from gpuledger.config.settings import settle
from gpuledger.notify.job_mail import mail_ended_jobs
from gpuledger.service.app import make_app
from tests.commands import run, write
from tests.inboxes import mail_server
from tests.rigs.prometheus import history
from tests.service.cluster import PROXY_ADDRESS

T, HOUR = 1_772_409_600, 3600


def job(job_id, user, node, end_hours, comment="", state="COMPLETED"):
    end = T + end_hours * HOUR
    times = f"{end - HOUR}|{end - HOUR}|{'Unknown' if state == 'RUNNING' else end}|{HOUR}"
    return f"{job_id}|{user}|{state}|{times}|600|{node}|cpu=4,gres/gpu=1,mem=8G|{comment}|train"


@pytest.fixture
def inbox():
    with mail_server() as inbox:
        yield inbox


def configured(inbox, job_end):
    notify = {"mail": inbox.server, "user_template": "{user}@example.org", "job_end": job_end}
    dashboard = {"proxy": {"addresses": [PROXY_ADDRESS]}}
    keys = {"store": "store", "notify": notify, "dashboard": dashboard}
    return settle(write("gpuledger.yaml", json.dumps(keys)))


def test_a_mail_is_of_its_readers_own_job_from_when_the_service_started(inbox):
    header = "JobID|User|State|Submit|Start|End|ElapsedRaw|TimelimitRaw|NodeList|AllocTRES|Comment"
    jobs = job("1_0", "ada", "a", 2), job("1_0", "bo", "b", 4).replace("train", "secret")
    config = configured(inbox, "all")
    assert run("import", write("sacct.txt", f"{header}|JobName", *jobs)).code == 0
    mail_ended_jobs(config, 1000 * (T + 5 * HOUR), 1000 * T)
    assert [(to, mail["Subject"]) for (to,), mail in inbox.received] == [
        ("ada@example.org", "Job 1 (train) has ended"),
        ("bo@example.org", "Job 1 (secret) has ended"),
    ]


def test_each_job_that_ends_while_it_is_on_is_mailed_once(inbox):
    sacct = write(
        "sacct.txt",
        "JobID|User|State|Submit|Start|End|ElapsedRaw|TimelimitRaw|NodeList|AllocTRES|Comment|JobName",
        job(1, "ada", "idle", 1),  # before it was switched on
        job(2, "ada", "idle", 3),
        job(3, "ada", "busy", 3),
        job(4, "bo", "idle", 4),  # who opts out
        job(5, "ada", "idle", 5, "gpuledger/no-mail"),
        job("6_0", "ada", "idle", 6),  # its array goes on
        job("6_1", "ada", "other", 6, state="RUNNING"),
        job(7, "ada", "idle", 9),  # while it was switched off
        job("8_0", "cy", "busy", 11),
        job("8_1", "cy", "busy", 12),
    )
    times_s = range(T, T + 12 * HOUR + 1, 300)
    series = [
        ("DCGM_FI_DEV_GPU_UTIL", {"Hostname": node, "gpu": 0}, [(t, value) for t in times_s])
        for node, value in (("idle", 0), ("busy", 90))
    ]
    samples = write("gpus.om", history(*series).strip())

    def mailed(job_end, hours):
        before = len(inbox.received)
        mail_ended_jobs(configured(inbox, job_end), (T + hours * HOUR) * 1000)
        return [(to, mail["Subject"]) for (to,), mail in inbox.received[before:]]

    assert mailed("wasteful", 2) == []
    assert run("import", sacct, samples).code == 0
    app = make_app(configured(inbox, "wasteful"))
    headers = {"X-Forwarded-User": "bo"}
    with TestClient(app, "http://localhost", client=(PROXY_ADDRESS, 1), headers=headers) as bo:
        assert "A mail goes to bo when a wasteful job ends." in bo.get("/mail").text
        assert "No mail goes to bo" in bo.post("/mail?turn=off").text
        for turn, words in (("on", "A mail goes to bo"), ("off", "No mail goes to bo")):
            asked = {"name": "mail", "options": json.dumps({"format": "table", "turn": turn})}
            assert words in bo.post("/api/v1/command", params=asked).json()["text"]
    assert run("mail", "off").out == f"No mail goes to {getpass.getuser()} when a job ends.\n"
    inbox.refuse_next = 1
    assert mailed("wasteful", 7) == []
    assert mailed("wasteful", 7) == [
        ("ada@example.org", "Job 2 (train) has ended, and left GPUs idle")
    ]
    text = inbox.received[0][1].get_body(["html"]).get_content()
    for words in ("Its GPU sat idle", "#SBATCH --time=01:30:00", "gpuledger mail off"):
        assert words in text
    plain = inbox.received[0][1].get_body(["plain"]).get_content().replace("\r\n", "\n")
    assert re.search(r"^time +10 h +1 h +10%$", plain, re.MULTILINE)
    assert "\n\n# Next time:\n#SBATCH --gres=gpu:1\n#SBATCH --mem=8G\n" in plain
    assert mailed("all", 7) == []
    assert mailed(None, 8) == []
    assert mailed("all", 10) == []
    assert mailed("all", 13) == [("cy@example.org", "Job 8 (train) has ended")]
    assert mailed("all", 13) == []
