import json

import pytest

from gpuledger.config import Config
from gpuledger.notify import Owner, addresses_of
from tests.commands import run, write

MAIL = {"host": "127.0.0.1", "from": "gpus@example.org"}
NOTIFY = {
    "mail": MAIL,
    "user_template": "{user}@example.org",
    "users": {"bob": "robert@example.net", "quiet": []},
    "teams": {"nlp": "nlp@example.org"},
}


@pytest.mark.parametrize(
    ("owner", "addresses"),
    [
        (Owner("ada"), ["ada@example.org"]),
        (Owner("ada@example.org"), ["ada@example.org"]),
        (Owner("bob"), ["robert@example.net"]),
        (Owner("quiet", "nlp"), []),
        (Owner(team="nlp"), ["nlp@example.org"]),
        (Owner("-x, y@example.net", "nlp"), ["nlp@example.org"]),
        (Owner("bob", labels=["gpuledger/notify=me@example.org"]), ["me@example.org"]),
        (Owner("bob", labels=["gpuledger/notify=me@example.com"]), ["robert@example.net"]),
    ],
)
def test_an_annotation_comes_before_a_table_and_a_table_before_a_template(owner, addresses):
    assert addresses_of(Config.model_validate({"notify": NOTIFY}), owner) == addresses


def test_doctor_lists_who_cannot_be_reached():
    notify = NOTIFY | {"user_template": None, "channels": {"ops": {"env": "NOT_SET"}}}
    write("gpuledger.yaml", json.dumps({"notify": notify}))
    owners = ("bob,vision", "ada,nlp", "cy,vision", "di,")
    jobs = [f"{n},1,1772409600,1772413200,{owner}" for n, owner in enumerate(owners)]
    write("jobs.csv", "job_id,gpus,start,end,user,team", *jobs)
    checks = json.loads(run("doctor", "jobs.csv", "--format", "json").out)["checks"]
    found = {check["subject"]: check["finding"] for check in checks}
    assert found["owners"].endswith("get no alert or warning: cy, di.")
    assert found["teams"].endswith("get no digest: vision.")
    assert found["channel ops"] == "It cannot be used: the variable NOT_SET is empty."


def test_a_url_given_as_an_address_is_refused_and_not_shown():
    write("gpuledger.yaml", "notify: {operator: 'json://127.0.0.1/s3cret'}")
    outcome = run("digest")
    assert (outcome.code, "under `channels`" in outcome.err) == (2, True)
    assert "s3cret" not in outcome.err
