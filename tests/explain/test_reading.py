"""Names of kernels, files as they come, and the messages for those that cannot be used."""

import contextlib
import gzip
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuledger.config import Config
from gpuledger.errors import InputError
from gpuledger.explain.captures import Trace
from gpuledger.explain.document import explain_document
from gpuledger.explain.explanation import Stated, explain
from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.sources.traces import calls, events, names, read_ranks
from tests.commands import answer, run
from tests.explain.simulator import BEGAN_S, Run

KERNELS = {
    "communication": [
        "ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
        "rccl_main_kernel(ncclDevComm*)",
        "void deep_ep::internode::dispatch<false, 8>(int4*)",
        "void dpsk::ep::internode::combine_ll<7168>(void*)",
        "void nvshmemi_proxy_rma_entrypoint(void*)",
        "void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)",
        "void (anonymous namespace)::one_shot_all_reduce_kernel<c10::BFloat16>(int)",
    ],
    "math": [
        "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT",
        "void deep_gemm::fp8_gemm_kernel<7168u>(float*)",
        "void pytorch_flash::flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel<Traits>(Params)",
        "void cutlass::device_kernel<flash::FlashAttnFwdSm90<Mainloop>>(Params)",
        "Cijk_Alik_Bljk_BBS_BH_MT256x32x64",
        "triton_tem_fused_mm_3",
    ],
    "memory": [
        "triton_poi_fused_convolution_all_reduce_relu_4",
        "void dpsk::ep::cuda::get_dispatch_layout<256>(long const*)",
        "void cdpsk::ep::CUB_200400::DeviceScanKernel<int>(int*)",
        "void split_embedding_codegen_forward_kernel<float>(fbgemm_gpu::TensorAccessor<float>)",
        "void cublasLt::splitKreduce_kernel<32, 16>(cublasSplitKParams<float>)",
        "void cudnn::ops::nchwToNhwcKernel<float>(float const*)",
    ],
}


def gpu_event(name, ts, dur, cat="kernel", device=0, **args):
    event = {"ph": "X", "cat": cat, "name": name, "pid": device, "tid": 7, "ts": ts, "dur": dur}
    return event | {"args": {"device": device, **args}}


def read(content):
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    return read_ranks(InputFile(Path("trace.json"), ReadOptions(), content=content))[0]


@pytest.mark.parametrize(("state", "name"), [(s, n) for s in KERNELS for n in KERNELS[s]])
def test_a_kernel_is_known_by_its_name_without_its_launch(state, name):
    (rank,) = read({"traceEvents": [gpu_event(name, 0, 1000)]})
    assert rank.state_ms[state] == rank.span_ms == 1


def test_compute_hides_communication_which_hides_copies():
    found = [
        gpu_event("Memset (Device)", 0, 9000, "gpu_memset"),
        gpu_event("ncclKernel_AllReduce", 1000, 5000),
        gpu_event("add", 2000, 1000),
        gpu_event("volta_sgemm_128x64_nn", 2500, 1500),
        gpu_event("add", 10_000, 1000, device=5),
        gpu_event("step", 0, 50_000, "gpu_user_annotation"),
        gpu_event("Memcpy HtoD", 11_000, 10, "gpu_memcpy", device=3),  # too little to be a rank
    ]
    first, second = read({"traceEvents": found})
    assert {state: ms for state, ms in first.state_ms.items() if ms} == pytest.approx(
        {"math": 1.5, "memory": 0.5, "communication": 3, "copies": 4.01, "host": 2}
    )
    assert (second.device, second.span_ms) == (5, 1)


@pytest.mark.parametrize(
    ("operator", "dims", "values", "flops"),
    [
        ("addmm", [[8], [4, 16], [16, 8]], [], 2 * 4 * 16 * 8),
        ("bmm", [[3, 4, 16], [3, 16, 8]], [], 2 * 3 * 4 * 16 * 8),
        (
            "convolution",  # gives 4 × 4 positions
            [[2, 3, 8, 8], [5, 3, 3, 3]],
            ["", "", "", "[2, 2]", "[1, 1]", "[1, 1]", "False"],
            2 * (2 * 5 * 4 * 4) * 27,
        ),
        (
            "convolution_backward",
            [[2, 5, 4, 4], [2, 3, 8, 8], [5, 3, 3, 3]],
            [*[""] * 7, "False", "", "1", "[True, True, False]"],
            2 * 2 * (2 * 5 * 4 * 4) * 27,
        ),
        (
            "_scaled_dot_product_flash_attention",
            [[2, 4, 128, 64]] * 3,
            ["", "", "", "0.", "True"],
            4 * 2 * 4 * 128 * 128 * 64 / 2,
        ),
        ("mm", [[4], "odd"], [], None),
    ],
)
def test_flops_follow_from_shapes(operator, dims, values, flops):
    host = {"ph": "X", "pid": 9, "tid": 9, "ts": 1, "dur": 5}
    inputs = {"Input Dims": dims, "Input type": ["c10::Half"] * 3, "Concrete Inputs": values}
    found = [
        host | {"cat": "cpu_op", "name": f"aten::{operator}", "args": inputs},
        host | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "args": {"correlation": 4}},
        gpu_event("a_new_librarys_kernel", 10, 20, correlation=4),
    ]
    (rank,) = read({"traceEvents": found})
    assert (rank.multiplications[0].flops, rank.state_ms["math"]) == (flops, 0.02)


def explained(*found):
    capture = [Trace("trace.json", rank) for rank in read({"traceEvents": found})]
    return {one.cause: one for one in explain(capture, Config(), Stated(gpu="h100")).causes}


@pytest.mark.parametrize(
    ("dims", "is_blamed"), [([[1, 4096], [4096, 4096]], False), ([[8, 4096], [4096, 4097]], True)]
)
def test_a_small_odd_batch_is_not_called_unaligned(dims, is_blamed):
    host = {"ph": "X", "pid": 9, "tid": 9, "ts": 1, "dur": 5}
    inputs = {"Input Dims": dims, "Input type": ["c10::Half"] * 2}
    causes = explained(
        host | {"cat": "cpu_op", "name": "aten::mm", "args": inputs},
        host | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "args": {"correlation": 4}},
        gpu_event("nvjet_hsh_64x8", 10, 20, correlation=4),
    )
    assert (causes["math"].gain_share > 0, "Pad" in causes["math"].action) == (is_blamed,) * 2


def test_advice_does_not_ask_for_what_is_done_or_blame_a_cpu_that_waits():
    host = {"ph": "X", "pid": 9, "tid": 9, "ts": 100, "dur": 49_000}
    causes = explained(
        gpu_event("triton_red_fused_native_layer_norm_3", 0, 1000),
        host | {"cat": "cuda_runtime", "name": "cudaStreamSynchronize"},
        gpu_event("triton_red_fused_native_layer_norm_3", 50_000, 1000),
    )
    assert "fused these already" in causes["memory"].action
    assert "waiting for the GPU, in cudaStreamSynchronize" in causes["host"].evidence


def test_two_runs_on_one_gpu_each_are_no_ranks_of_one():
    for number, name in enumerate(("before", "after")):
        found = [
            gpu_event("add", 0, 1000 + number),
            {**gpu_event("x", 0, 9, "cpu_op"), "pid": name},
        ]
        trace = {"traceEvents": found, "baseTimeNanoseconds": (BEGAN_S + 20 * number) * 10**9}
        Path(f"{name}.json").write_text(json.dumps(trace))
    outcome = run("explain", "before.json", "after.json")
    assert (outcome.code, "recorded at different times" in outcome.err) == (2, True)


def test_short_names_keep_what_a_kernel_does():
    long = "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>>(int)"
    assert names.short(long) == "elementwise Fill"
    assert names.short("_ZN5aiter7rmsnormIfEEvPT_") == "rmsnorm"


@pytest.fixture(scope="module")
def trace():
    return Run(ranks=2, steps=2, layers=1).trace(0)


def test_a_file_gives_the_same_however_it_is_written_or_cut_into_blocks(trace, monkeypatch):
    tricky = {"ph": "M", "name": '}, {"ph": "X"', "args": {"all": [{"a": 1}, {"name": 2}]}}
    trace = trace | {"traceEvents": [e for one in trace["traceEvents"] for e in (one, tricky)]}
    expected, text = read(trace), json.dumps(trace)
    devices_last = {"traceEvents": []} | trace
    broken = text.replace('"ph": "M"', '"ph": "M", "per SM": inf, "none": , "path": "C:\\x\t\xe9"')
    monkeypatch.setattr(events, "BLOCK_BYTES", 700)
    for content in (
        text.encode(),
        json.dumps(trace, indent=2, sort_keys=True).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(devices_last, separators=(",", ":")).encode("utf-16"),
        broken.encode("latin-1"),
        re.sub(r'(?<=": )(\d[\d.]*)', r'"\1"', text).encode(),  # numbers as text
    ):
        assert read(content) == expected


def test_waits_past_the_most_calls_kept_are_scaled(monkeypatch):
    monkeypatch.setattr(calls, "MOST_CALLS", 4)
    simulated = Run(steps=6, speeds={2: 1.6})
    result = answer("explain", simulated.write("traces"))
    assert result["causes"][0]["share"] == pytest.approx(simulated.shares()["straggler"], abs=0.01)
    assert "scaled from those before" in result["warnings"][0]


def test_files_that_cannot_be_used_get_their_cause(trace, monkeypatch):
    text = json.dumps(trace).encode()
    on_host = [event for event in trace["traceEvents"] if event["pid"]]
    files = {
        "is cut short": text[: len(text) // 2],
        "compressed data is cut": gzip.compress(text)[:-40],
        "cut or damaged": text.replace(b'"dur"', b"dur", 1),
        "no GPU events": json.dumps(trace | {"traceEvents": on_host}).encode(),
        "not a PyTorch profiler trace": b"job_id,gpus\n1,8\n",
        "over 20 events": text,
    }
    for words, content in files.items():
        if words.startswith("over"):
            monkeypatch.setattr(events, "MAX_EVENTS", 20)
        Path("trace.json").write_bytes(content)
        outcome = run("explain", "trace.json")
        assert (outcome.code, words in outcome.err) == (2, True), outcome.err
        assert outcome.err.startswith("error: trace.json: ")


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda: Run(ranks=4).write("other", [1]), "2 and 4 ranks"),
        (lambda: Run(ranks=2, seed=1).write("other", [1], began_s=BEGAN_S + 10**6), "times"),
        (lambda: Run(ranks=2).write("other", [1], gpuledger={"job": "8"}), "jobs"),
    ],
)
def test_traces_of_different_runs_are_refused(other, words):
    outcome = run("explain", Run(ranks=2).write("one", [0], gpuledger={"job": "7"}), other())
    assert (outcome.code, "not of the same run" in outcome.err) == (2, True)
    assert words in outcome.err.replace("4 and 2", "2 and 4")


def test_a_folder_may_hold_copies_repeats_and_other_files():
    Run(ranks=2, loader_us=2000).write("traces/first")
    later = Run(ranks=2, gap_us=400)
    later.write("traces/second", began_s=BEGAN_S + 30)
    later.write("traces/copy", began_s=BEGAN_S + 30)
    Path("traces/notes.txt").write_text("slow again")
    result = answer("explain", "traces")
    assert (len(result["ranks"]), result["causes"][0]["cause"]) == (2, "host")
    assert "profiled 2 times" in result["warnings"][0]
    Path("jobs.csv").write_text("job_id,gpus,start,end\n1,8,2026-03-02,2026-03-03\n")
    assert "jobs.csv is no trace" in answer("explain", "traces/copy", "jobs.csv")["warnings"][0]


_VALUES = st.sampled_from([None, -1, 0, 1e300, 2**70, "", "x", [], [[]], {}, True, "nan"])


@settings(max_examples=60)
@given(st.data())
def test_any_damage_gives_an_answer_or_our_own_error(trace, data):
    damaged = json.loads(json.dumps(trace | {"gpuledger": {"shape": {"layers": 1}, "gpus": 2}}))
    found = damaged["traceEvents"]
    places = [damaged, damaged["distributedInfo"], damaged["gpuledger"]]
    for _ in range(3):
        place = data.draw(
            st.sampled_from(places)
            | st.sampled_from(found)
            | st.sampled_from(
                [one["args"] for one in found if isinstance(one["args"], dict) and one["args"]]
            )
        )
        place[data.draw(st.sampled_from(sorted(place)))] = data.draw(_VALUES)
    with contextlib.suppress(InputError):
        capture = [Trace("trace.json", rank) for rank in read(damaged)]
        document = explain_document(explain(capture, Config(), Stated()))
        result = json.loads(json.dumps(document.as_json(), allow_nan=False))
        shares = [one["share"] for one in result["causes"] if one["measured"]]
        assert sum(shares) == pytest.approx(1)
        assert document.content(page=True)
