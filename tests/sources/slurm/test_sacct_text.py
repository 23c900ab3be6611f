import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.errors import InputError
from gpuledger.sources.slurm import EXPORT_COMMAND, sacct, sacct_rows

HOUR = "1700000000|1700003600"
MIDDLE = "JobID|JobName|Start|End|AllocTRES\n"
LAST = "JobID|Start|End|AllocTRES|JobName\n"


@pytest.mark.parametrize("delimiter", ["|", ",", ";", "\t", "|#", "\x1f", "^|^"])
@pytest.mark.parametrize("trailing", [False, True])
def test_any_delimiter(read, delimiter, trailing):
    rows = [
        "JobName|JobID|NodeList|Start|End|ReqTRES|AllocTRES|End|Comment",
        f'"a|b|5|g[1,3],h2|{HOUR}|cpu=1,gres/gpu=1|billing=2,cpu=2,gres/gpu=8|1700003600|x',
    ]
    text = "".join(row.replace("|", delimiter) + delimiter * trailing + "\n" for row in rows)
    job = read(text).job("5")
    assert (job["name"], job["gpus"], job["comment"]) == (f'"a{delimiter}b', 8, "x")
    assert job["nodes"] == ["g1", "g3", "h2"]


def test_a_saved_terminal_with_two_exports(read):
    first, second = f"{LAST}1|{HOUR}|gres/gpu=1|a\n", f"{MIDDLE}2|b|{HOUR}|gres/gpu=2\n"
    result = read(f"\ufeff$ sacct -P\n\n{first}\n{second}\n".replace("\n", "\r\n"))
    assert (result.column("name"), result.gpu_seconds, result.notices) == (["a", "b"], 10800, {})


@settings(max_examples=60)
@given(st.lists(st.text("ab| \n\"'", max_size=6).map("x{}y".format), min_size=3, max_size=3))
def test_free_text_in_several_columns(read, texts):
    comment, name, directory = texts
    row = f"1|{comment}|COMPLETED|{HOUR}|{name}|gres/gpu=8|0:0|{directory[:3]}\n"
    result = read("JobID|Comment|State|Start|End|JobName|AllocTRES|ExitCode|WorkDir\n" + row * 2)
    assert (result.column("name"), result.column("comment")) == ([name] * 2, [comment] * 2)
    assert result.gpu_seconds == 2 * 8 * 3600


def test_a_name_cannot_forge_a_row(read):
    name = f"x\n6|fake|{HOUR}|gres/gpu=999\ny"
    result = read(f"{MIDDLE}5|{name}|{HOUR}|gres/gpu=1\n")
    assert (result.column("name"), result.gpu_seconds) == ([name], 3600)
    assert "rows_in_text" in result.notices


def test_a_name_cannot_pass_its_gpus_to_another_id(read):
    result = read(f"{MIDDLE}5|x\n6|y|{HOUR}|gres/gpu=8\n7|z|{HOUR}|gres/gpu=1\n")
    assert result.column("job_id") == ["7"]
    assert "2 bad rows" in result.notices["bad_rows"]


def test_a_row_with_two_readings_is_reported(read):
    header = "JobID|Start|End|JobName|AllocTRES|Comment\n"
    result = read(f"{header}1|{HOUR}|x|gres/gpu=1|gres/gpu=8|\n2|{HOUR}|y|gres/gpu=1|\n")
    assert result.column("job_id") == ["2"]
    assert "two ways" in result.notices["bad_rows"]


def test_a_cut_row_is_reported_and_not_taken_for_a_name(read):
    result = read(f"{LAST}1|{HOUR}|gres/gpu=1|a\n2|17000\n3|{HOUR}|gres/gpu=1|c\n")
    assert result.column("name") == ["a", "c"]
    assert "line 3" in result.notices["bad_rows"]


@pytest.mark.parametrize("size", [10, 70, 200])
def test_rows_survive_the_ends_of_chunks(read, monkeypatch, size):
    monkeypatch.setattr(sacct, "CHUNK_BYTES", size)
    monkeypatch.setattr(sacct_rows, "MAX_ROW_LINES", 4)
    middle, last = f"1|a\nb\nc|{HOUR}|gres/gpu=1\n", f"1|{HOUR}|gres/gpu=1|a\nb\nc\n"
    result = read(MIDDLE + middle * 6 + LAST + last * 6)
    assert (result.column("name"), result.notices) == (["a\nb\nc"] * 12, {})


def fixed_width(tres):
    return (
        "JobID           JobName      State      Start        End            AllocTRES \n"
        "------------ ---------- ---------- ---------- ---------- -------------------- \n"
        f"200+1        long-name+ CANCELLED+ 1700000000 1700003600 {tres:>20} \n"
        "200+1.exter+     extern  COMPLETED 1700000000 1700003600 cpu=8,gres/gpu=128,+ \n"
    )


def test_fixed_width_is_read_unless_cut(read):
    assert read(fixed_width("cpu=8,gres/gpu=128")).gpu_seconds == 128 * 3600
    with pytest.raises(InputError, match="line 3: sacct cut values short") as error:
        read(fixed_width("cpu=8,gres/gpu=1+"))
    assert EXPORT_COMMAND in error.value.cure


def test_a_missing_header_is_named(read):
    with pytest.raises(InputError, match="without its header"):
        read(f"1|COMPLETED|{HOUR}|cpu=1,gres/gpu=1\n")


def test_an_export_without_jobs_says_so(read):
    assert list(read(LAST).notices) == ["no_jobs"]


@pytest.mark.parametrize(
    "text",
    [
        "job_id,gpus,start,end\n1,2,2025-01-01,2025-01-02\n",
        "JobID,GPUs,Start,End\n1,2,2025-01-01,2025-01-02\n",
        "JOBID\tGPUS\tSTART\tEND\tNODELIST\tSTATE\n",
        "node,gpus,gpu_model\nn1,8,H100\n",
        "timestamp, index, utilization.gpu [%]\n",
        '{"status":"success","data":{"result":[]}}',
        'DCGM_FI_DEV_GPU_UTIL{gpu="0"} 5\n',
        "",
    ],
)
def test_other_formats_are_left_alone(read, text):
    assert read(text) is None


def test_a_value_that_a_spreadsheet_changed_is_named(read):
    with pytest.raises(InputError, match=r"line 2: .*'1\.7E\+09' in the column start"):
        read(f"{LAST}1|1.7E+09|1700003600|gres/gpu=1|a\n")
