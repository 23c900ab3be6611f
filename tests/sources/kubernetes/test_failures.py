"""A server that is missing, down or silent."""

import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gpuledger.config.collect import KubernetesSource
from gpuledger.sources.kubernetes.api import Api
from gpuledger.sources.kubernetes.collector import KubernetesCollector
from gpuledger.sources.live import SourceError
from tests.commands import write


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr("gpuledger.retrying.WAITS_S", (0, 0))


def kubeconfig(url):
    return write(
        "kubeconfig",
        "current-context: c",
        f"clusters: [{{name: c, cluster: {{server: '{url}'}}}}]",
        "users: [{name: c, user: {token: s3cret}}]",
        "contexts: [{name: c, context: {cluster: c, user: c}}]",
    )


def failure(**settings):
    collector = KubernetesCollector(KubernetesSource(**settings))
    with pytest.raises(SourceError) as caught:
        list(collector.collect({}, None, 0))
    assert [(c.status, c.cure) for c in collector.check()] == [("problem", caught.value.cure)]
    assert "s3cret" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(("listens", "reason"), [(False, "refused"), (True, "timed out")])
def test_a_server_that_does_not_answer_is_named(listens, reason):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen(32)
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        path = kubeconfig(url)
        message = failure(kubeconfig=path, timeout_s=0.1)
        assert url in message and reason in message
        assert "nowhere" in failure(kubeconfig=path, context="nowhere")


def test_a_missing_or_broken_kubeconfig_is_named_and_not_quoted():
    assert "There is no kubeconfig at" in failure()
    assert "cannot be used" in failure(kubeconfig=write("kubeconfig", "token: 's3cret"))


def test_a_missing_client_comes_with_its_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    assert "'kubernetes>=" in failure()


def test_reading_is_tried_again_and_changing_is_not():
    asked = []

    class Busy(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.command)
            self.send_response(200 if asked == ["GET"] * 3 else 429)
            self.end_headers()
            self.wfile.write(b'{"message": "slow down"}')

        do_DELETE = do_GET

    with HTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        api = Api(KubernetesSource(kubeconfig=kubeconfig(f"http://127.0.0.1:{server.server_port}")))
        assert api.request("GET", "/x") == {"message": "slow down"}
        with pytest.raises(SourceError, match="429 to DELETE /x: slow down"):
            api.request("DELETE", "/x")
        server.shutdown()
    assert asked == ["GET", "GET", "GET", "DELETE"]
