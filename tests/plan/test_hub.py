"""`--model ORG/NAME`, against a stand-in for the Hugging Face Hub on loopback."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from gpuledger.errors import InputError, how_to_install
from gpuledger.plan.names import read_model
from tests.commands import answer

SIZES = {"hidden_size": 576, "num_hidden_layers": 30, "num_attention_heads": 9}
SIZES |= {"num_key_value_heads": 3, "intermediate_size": 1536, "vocab_size": 49152}
CONFIG = json.dumps({"model_type": "llama", "tie_word_embeddings": True, **SIZES}).encode()
REFUSALS = {"gated": (401, "GatedRepo"), "absent": (404, "RepoNotFound")}
REFUSALS |= {"adapter": (404, "EntryNotFound")}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append((self.path, self.headers["User-Agent"]))
        status, code = REFUSALS.get(self.path.split("/")[2], (200, ""))
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": "a" * 40, "ETag": '"b1"'}
        for name, value in (headers | {"Content-Length": len(CONFIG)}).items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONFIG)

    def log_message(self, *_):
        pass


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """The paths and user agents of the requests that the stand-in gets."""
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, url = [], f"http://127.0.0.1:{server.server_port}"
        settings = {"ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": False}
        settings["HUGGINGFACE_CO_URL_TEMPLATE"] = url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in (settings | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.asked
        server.shutdown()


def test_only_the_config_is_fetched_and_it_then_serves_offline(asked, monkeypatch):
    plan = answer("plan", "train", "--model", "org/small@2048", "--gpus", 1, "--gpu", "h100")
    assert (plan["model"]["name"], plan["seq"]) == ("org/small", 2048)
    assert plan["model"]["parameters"] == 134_515_008  # SmolLM2-135M's, whose sizes these are
    assert {path for path, _ in asked} == {"/org/small/resolve/main/config.json"}
    assert not any("torch" in agent for _, agent in asked)  # which telemetry would add
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert read_model("org/small")[0].layers == 30
    with pytest.raises(InputError, match="cannot be reached") as error:
        read_model("org/other")
    assert "config.json" in error.value.cure


def test_presets_and_local_paths_ask_nobody(asked):
    Path("runs/a").mkdir(parents=True)
    Path("runs/a/config.json").write_bytes(CONFIG)
    assert read_model("runs/a")[0].layers == 30
    assert read_model("meta-llama/Llama-3.1-8B-Instruct")[0].name == "llama-3-8b"
    for mistyped in ("runs/b", "rnus/config.json", "./org/name", "a/b/c", "lama"):
        with pytest.raises(InputError, match="neither a preset nor a file"):
            read_model(mistyped)
    assert not asked


def test_each_refusal_says_what_to_pass(asked, monkeypatch):
    causes = {"gated": "is gated", "absent": "no such model", "adapter": "has no config.json"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause) as error:
            read_model(f"org/{name}")
        assert "a size such as 8B" in error.value.cure
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError) as error:
        read_model("org/small")
    assert how_to_install("hub") in error.value.cure
