"""An operator's first bill, from real servers. Slurm's jobs are dated back into last month."""

import shutil
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.billing.sites import amounts
from tests.commands import answer, follow, run
from tests.rigs.prometheus import history

pytestmark = pytest.mark.xdist_group("slurm")

END = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
START = (END - timedelta(days=1)).replace(day=1)
BILL = "bill", "--month", f"{START:%Y-%m}", "--rate", "2.50", "--share", "use", "--store", "books"
OLD_IDS = 900_000
TOTAL = 32 * 24 * (END - START).days * Decimal("2.50")
# Of 2,000 GPU-hours, nlp held 1,920 early in the month and vision 80 on its last day.
RIGHT = {"nlp": f"{TOTAL * 96 / 100:.2f}", "vision": f"{TOTAL * 4 / 100:.2f}"}


@pytest.fixture(scope="module")
def last_month_s_jobs(slurm):
    runs = {"nlp": (START + timedelta(days=4), 240), "vision": (END - timedelta(days=1), 10)}
    ids = {team: slurm.submit("--gres=gpu:8", script="true", account=team) for team in runs}
    for team, (start, hours) in runs.items():
        slurm.await_state(ids[team], "COMPLETED")
        start_s = int(start.timestamp())
        # A copy under an id of its own, as the controller has forgotten a job of last month.
        slurm.sql(f"""
            CREATE TEMPORARY TABLE old AS SELECT * FROM rig_job_table WHERE id_job = {ids[team]};
            UPDATE old SET job_db_inx = 0, id_job = id_job + {OLD_IDS}, time_submit = {start_s},
                time_eligible = {start_s}, time_start = {start_s},
                time_end = {start_s + hours * 3600};
            INSERT INTO rig_job_table SELECT * FROM old""")
    yield
    slurm.sql(f"DELETE FROM rig_job_table WHERE id_job > {OLD_IDS}")


def collect(*options):
    outcome = run("collect", "--slurm", *options, "--store", "books")
    assert outcome.code == 0, outcome.err


def test_a_short_collection_ends_in_a_refusal_a_back_fill_and_the_right_bill(
    on_slurm, last_month_s_jobs
):
    first = END - timedelta(days=2)
    collect("--start", first.date(), "--end", END.date())
    assert "no job or sample lies in" in run("bill", "--month", f"{END:%Y-%m}", *BILL[3:]).err
    # Two days of the cluster at the most, where the whole month once went to this team.
    assert amounts(answer(*BILL)) == {"vision": "3840.00", None: f"{TOTAL - 3840:.2f}"}
    refused = run(*BILL, "--close")
    assert f"unrecorded time: {START.date()}..{first.date()}" in refused.err
    follow(refused, "collect")
    closed = answer(*BILL, "--close")
    assert (amounts(closed), closed["closed_at"] is None) == (RIGHT, False)


def test_a_first_collection_covers_last_month_and_reads_an_undone_day_again(
    on_slurm, last_month_s_jobs
):
    collect()
    shutil.copytree("books", "first")
    assert amounts(answer(*BILL[:-1], "first", "--close")) == RIGHT
    last_day = f"{END - timedelta(days=1):%Y-%m-%d}"
    days = answer("store", "log", "--store", "books")["collected"]
    (day,) = (each for each in days if each["day"] == last_day and not each["node_listings"])
    assert run("store", "undo", day["id"], "--store", "books").code == 0
    assert f"unrecorded time: {last_day}..{END.date()}" in run(*BILL, "--close").err
    collect()
    assert amounts(answer(*BILL, "--close")) == RIGHT


def test_with_telemetry_alone_the_cure_names_the_server(prometheus):
    end_s = int(datetime.now(UTC).timestamp()) // 3600 * 3600 - 3600
    points = [(time_s, 100) for time_s in range(end_s - 7200, end_s + 1, 60)]
    url = prometheus(history(("DCGM_FI_DEV_GPU_UTIL", {"Hostname": "n1", "gpu": "0"}, points))).url
    assert run("collect", "--prometheus", url, "--start", end_s - 3600).code == 0
    close = "bill", "--start", end_s - 7200, "--end", end_s, "--rate", 2, "--close"
    follow(run(*close), "collect")
    assert answer(*close)["total"] == "4.00"
