"""`job` without an id."""

import json

from fastapi.testclient import TestClient

from gpuledger.config.settings import settle
from gpuledger.service.app import make_app
from tests.commands import answer, run, write
from tests.service.cluster import PROXY_ADDRESS


def test_it_lists_ones_own_jobs_the_latest_first(monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    keys = {"store": "store", "timezone": "UTC"}
    keys["dashboard"] = {"proxy": {"addresses": [PROXY_ADDRESS]}}
    config = settle(write("gpuledger.yaml", json.dumps(keys)))
    assert "Give its id" in run("job").err
    jobs = write(
        "jobs.csv",
        "job_id,user,name,state,gpus,start,end",
        "1,ada,long,COMPLETED,2,2026-03-02T01:00,2026-03-02T09:00",
        "2,ada,short,FAILED,1,2026-03-02T03:00,2026-03-02T04:00",
        "3,bo,other,COMPLETED,1,2026-03-02T05:00,2026-03-02T06:00",
    )
    assert run("import", jobs).code == 0
    lines = [" ".join(line.split()) for line in run("job").out.splitlines()]
    assert lines[1] == "2 jobs of user ada held GPUs."
    assert lines[4:6] == [
        "2 short failed 2026-03-02 03:00 1 1.00 unknown unknown",
        "1 long completed 2026-03-02 01:00 2 16.00 unknown unknown",
    ]
    assert [one["job_id"] for one in answer("job", "--where", "user=bo")["jobs"]] == ["3"]

    app, headers = make_app(config), {"X-Forwarded-User": "bo"}
    with TestClient(app, "http://localhost", client=(PROXY_ADDRESS, 1), headers=headers) as bo:

        def asked(*where):
            options = json.dumps({"format": "json", "where": where})
            return bo.post("/api/v1/command", params={"name": "job", "options": options})

        assert [one["job_id"] for one in json.loads(asked().json()["text"])["jobs"]] == ["3"]
        assert asked("user=ada").status_code == 403
