import math

import pytest

from gpuledger.errors import InputError
from gpuledger.parsing import table_formats

SAMPLES = "time,node,gpu,utilization\n"


def test_running_waiting_and_timed_jobs(read):
    table = read(
        "job_id,gpus,submit,start,end,duration,state\n"
        "running,2,0,1,,,running\nwaiting,4,0,,,,\ntimed,1,0,1,,1-00:00:01,\n"
        "replayed,8,0,,,5,\nwithdrawn,1,0,,3,,Cancelled by 7\n"
    )
    assert table.pick("gpus", "requested_gpus", "start_ms", "end_ms", "duration_s", "finished") == [
        (2, 2, 1000, None, None, False),
        (0, 4, None, None, None, False),
        (1, 1, 1000, 86_402_000, None, True),
        (8, 8, None, None, 5, True),
        (0, 1, None, 3000, None, True),
    ]
    assert table.rows[4]["state"] == "CANCELLED"


def test_a_job_that_would_run_for_ever_or_for_years_is_a_bad_row(read):
    table = read("job_id,gpus,start,end,state\na,1,0,1,\nb,1,0,,FAILED\nc,1,0,1700000000,")
    assert table.pick("job_id") == [("a",)]
    assert "line 4: end '1700000000' is over 5 years" in table.notices["bad_rows"]


def test_indices_hold_on_each_node_if_they_add_up(read):
    table = read("job_id,gpus,start,end,nodes,gpu_indices\na,4,0,1,n[1-2],2-3\nb,8,0,1,n1,0")
    placement = [{"node": node, "gpus": 2, "indices": ["2", "3"]} for node in ("n1", "n2")]
    assert table.pick("placement") == [(placement,), (None,)]
    assert "line 3" in table.notices["gpu_indices"]


def test_unreadable_indices_lose_no_job(read):
    table = read("job_id,gpus,start,end,nodes,gpu_indices\na,1,0,1,n1,\nb,2,0,1,n1,all")
    assert table.pick("gpus", "placement") == [(1, None), (2, None)]
    assert "line 3" in table.notices["gpu_indices_unreadable"]


def test_rows_for_each_node_are_one_job(read):
    table = read("job_id,gpus,start,end,node\na,8,0,9,n1\na,4,0,9,n2\na,4,0,9,n2\na,1,9,10,n1")
    assert table.pick("gpus", "nodes") == [(12, ["n1", "n2"]), (1, ["n1"])]
    assert table.notices == {}


def test_other_overlaps_are_reported(read):
    assert "overlapping_rows" in read("job_id,gpus,start,end\na,8,0,9\na,4,1,9").notices


def test_the_configuration_names_columns(read):
    table = read("Task,Cards,start,end\na,2,0,1", columns={"task": "job_id", "cards": "gpus"})
    assert table.pick("job_id", "gpus") == [("a", 2)]


def test_nodes_and_outages(read):
    nodes = read("node,gpus,from,until\nn[1-2],8,0,9999-12-31\ncpu,0,,\nTotal,16,,")
    assert nodes.pick("node", "gpus", "from_ms", "until_ms") == [
        ("n1", 8, 0, None),
        ("n2", 8, 0, None),
        ("cpu", 0, None, None),
    ]
    outages = read("node,start,end,reason\nn[1-2],5,,fan")
    assert outages.pick("node", "kind", "start_ms", "end_ms") == [
        ("n1", "down", 5000, None),
        ("n2", "down", 5000, None),
    ]
    with pytest.raises(InputError, match="listed with 8 GPUs and with 4"):
        read("node,gpus\nn1,8\nn1,4")


def test_a_blank_sample_is_unknown_and_not_bad(read):
    table = read("time,node,gpu,utilization,sm_active,job_id\n0,n,0,85%,50%,007\n1,n,1,N/A,,")
    assert table.pick("gpu", "sm_active", "label") == [("0", 0.5, "007"), ("1", None, None)]
    assert table.rows[0]["utilization"] == 85
    assert math.isnan(table.rows[1]["utilization"])
    assert table.notices == {}


def test_the_scale_of_utilization_is_judged_over_the_whole_file(read, monkeypatch):
    monkeypatch.setattr(table_formats, "BLOCK_CHARS", 1)
    low = SAMPLES + "0,n,0,0\n1,n,0,0.5\n"
    assert read(low + "2,n,0,90").pick("utilization") == [(0,), (0.5,), (90,)]
    assert read(low, utilization_scale=1).pick("utilization") == [(0,), (50,)]
    doubtful = read(low)
    assert [math.isnan(row["utilization"]) for row in doubtful.rows] == [True, True]
    assert "utilization_scale" in doubtful.notices


def test_tensor_activity_in_percent_is_not_taken_for_a_share(read):
    table = read("time,node,gpu,utilization,tensor_active\n0,n,0,90,40\n1,n,0,90,0.8")
    assert table.pick("tensor_active") == [(None,), (None,)]
    assert "tensor_active_scale" in table.notices


def test_a_real_log_of_one_gpu(read, captured):
    table = read(captured / "h200-throttled/nvml.csv")
    first = table.pick("time_ms", "host", "host_guessed", "gpu", "power_w", "energy_j")[0]
    assert first == (1798214741001, "nvml", True, "0", 134.691, 2137.726)
    with pytest.raises(InputError, match="which GPU"):
        read("time,utilization\n0,10\n0,90")


def test_public_traces(read, public_data):
    traces = public_data / "traces"
    venus = read(traces / "helios-venus/jobs.csv").pick("gpus", "duration_s")
    assert sum(gpus * seconds for gpus, seconds in venus) / 3600 == pytest.approx(601_983, abs=0.1)
    nodes = read(traces / "alibaba-2023/openb_node_list_all_node.csv").rows
    assert sum(node["gpus"] for node in nodes) == 6212
    pods = read(traces / "alibaba-2023/openb_pod_list_default.csv").rows
    assert (len(pods), sum(0 < pod["requested_gpus"] < 1 for pod in pods)) == (8152, 3078)


def test_units_wide_digits_and_decomposed_accents(read):
    table = read("time,node,gpu,utilization,power_w\n0,e\u0301,0,\uff18\uff15,70.5 W")
    assert table.pick("host", "utilization", "power_w") == [("\u00e9", 85, 70.5)]


def test_units_in_cells_match_whatever_their_case(read):
    table = read("time,node,gpu,utilization,power_w\n0,n1,0,5,300.25 w\n60,n1,0,5,310W")
    assert table.pick("power_w") == [(300.25,), (310,)]
