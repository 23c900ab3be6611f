"""Requests to an API server, with the official client's credentials and connections.

Objects stay the server's own JSON. Collecting, `reclaim` and `policy` all ask through `Api`.
"""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from gpuledger.config.collect import KubernetesSource
from gpuledger.errors import how_to_install
from gpuledger.retrying import TransientError, is_transient, retried
from gpuledger.sources.kubernetes.objects import MALFORMED, Object
from gpuledger.sources.live import SourceError

PAGE_SIZE = 500
MAX_REPLY_BYTES = 256 * 2**20  # of a page, or of one brief watch
# A watch never says that it has caught up, so each lasts the shortest time that can be asked for.
_WATCH_S = 1
_VERSIONS = ("v1", "v1beta2", "v1beta1")  # of the kinds that a cluster may lack
_KUEUE = "kueue.x-k8s.io"
_CURES = {
    401: "Log in again, or renew the token in the kubeconfig.",
    403: "Ask for this right. docs/guides/kubernetes.md makes a ClusterRole for collecting.",
    404: "Check that the kubeconfig's server is a Kubernetes API server.",
}


class Refused(SourceError):
    """The server answered with an HTTP error."""

    def __init__(self, status: int, what: str, message: str) -> None:
        self.status = status
        cause = f"The API server answered {status} to {what}: {message[:400].rstrip('.')}."
        super().__init__(cause, _CURES.get(status, "Run the command again once that is mended."))


class _Busy(Refused, TransientError):
    pass


class _Unreachable(SourceError, TransientError):
    pass


class Api:
    """Every method raises SourceError if it fails. Only reading is ever tried again."""

    def __init__(self, source: KubernetesSource) -> None:
        try:
            from kubernetes import client
        except ImportError:
            cure = how_to_install("kubernetes")
            raise SourceError("The Kubernetes client is not installed.", cure) from None
        self._settings = client.Configuration()
        _load_credentials(source, self._settings)
        self.server = str(self._settings.host).rpartition("@")[2]
        self._timeout_s = source.timeout_s
        self._client = client.ApiClient(self._settings)
        self._paths = {kind: f"/api/v1/{kind.lower()}s" for kind in ("Pod", "Node", "Namespace")}

    def close(self) -> None:
        self._client.close()

    def request(self, method: str, path: str, body: Object | None = None, **query: Any) -> Object:
        """The server's answer. The body of a PATCH is a JSON merge patch."""
        with self._understood(path):
            return dict(json.load(self._reply(method, path, body, query)))

    def find(self, path: str) -> Object | None:
        """None if the server has nothing at that path."""
        try:
            return self.request("GET", path)
        except Refused as refusal:
            if refusal.status != 404:
                raise
        return None

    def items(self, path: str, **selectors: str) -> list[Object]:
        """All the objects of a collection, however many pages they fill."""
        pages = self._pages(path, PAGE_SIZE, **selectors)
        return [item for page in pages for item in page.get("items") or []]

    def current_version(self, kind: str) -> str | None:
        """The server's resourceVersion; None where it has no such kind."""
        if kind in self._paths:
            return str(next(self._pages(self._paths[kind], 1))["metadata"]["resourceVersion"])
        group = _KUEUE if kind == "Workload" else "resource.k8s.io"
        for version in _VERSIONS:
            self._paths[kind] = f"/apis/{group}/{version}/{kind.lower()}s"
            try:
                return self.current_version(kind)
            except Refused as refusal:
                # Rights are checked first, so a kind that is not served may be refused too.
                if refusal.status == 403 and not self.find(f"/apis/{group}"):
                    return None
                if refusal.status != 404:
                    raise
        return None

    def workloads(self, namespace: str | None = None) -> list[Object]:
        """Kueue's, of one namespace or all; none where there is no Kueue, or no right to them."""
        scope = f"/namespaces/{namespace}" if namespace else ""
        for version in _VERSIONS:
            with suppress(Refused):
                return self.items(f"/apis/{_KUEUE}/{version}{scope}/workloads")
        return []

    def pages(self, kind: str) -> Iterator[Object]:
        """The list of all objects of a kind that `current_version` has found."""
        return self._pages(self._paths[kind], PAGE_SIZE)

    def events(self, kind: str, since: str, until: str) -> Iterator[Object]:
        """Changes after one resourceVersion, up to another or until there are no more."""
        while since != until:
            before = since
            for event in self.watch_briefly(kind, since):
                yield event
                since = event["object"]["metadata"]["resourceVersion"]
                if not (since + until).isdigit() or int(since) >= int(until):
                    until = since
            if since == before:
                return

    def watch_briefly(self, kind: str, since: str) -> Iterator[Object]:
        """The changes after a resourceVersion that the server sends within a second."""
        path = self._paths[kind]
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_S}
        with self._understood(path):
            for line in self._reply("GET", path, None, query | {"resourceVersion": since}):
                if not line.endswith(b"\n"):
                    return  # cut off by the time-out; the next watch repeats it
                event = json.loads(line)
                if event["type"] == "ERROR":
                    error = event["object"]
                    raise Refused(error["code"], f"a watch of {path}", error["message"])
                yield event

    def _pages(self, path: str, size: int, **selectors: str) -> Iterator[Object]:
        query: dict[str, Any] = {"limit": size, **selectors}
        while True:
            page = self.request("GET", path, **query)
            with self._understood(path):
                if not page["metadata"]["resourceVersion"]:
                    raise ValueError("a list has no resourceVersion")
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def _reply(self, method: str, path: str, body: Object | None, query: Object) -> io.BytesIO:
        send = partial(self._send, method, path, body, query)
        return retried(send) if method == "GET" else send()

    def _send(self, method: str, path: str, body: Object | None, query: Object) -> io.BytesIO:
        from urllib3.exceptions import HTTPError, ReadTimeoutError

        what = f"a watch of {path}" if "watch" in query else f"{method} {path}"
        form = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{form}", "Accept": "application/json"}
        logins = self._settings.auth_settings().values()
        headers |= {login["key"]: login["value"] for login in logins if login["value"]}
        try:
            with self._client.rest_client.pool_manager.request(
                method,
                f"{self._settings.host}{path}?{urlencode(query)}",
                body=body and json.dumps(body),
                headers=headers,
                timeout=self._timeout_s + query.get("timeoutSeconds", 0),
                retries=False,
                preload_content=False,
            ) as response:
                reply = _body(response, what)
        except (HTTPError, OSError) as error:
            reason = str(error).rpartition("): ")[2].rstrip(".")
            raise (SourceError if isinstance(error, ReadTimeoutError) else _Unreachable)(
                f"{self.server} did not answer {what}: {reason}.",
                "Check that `kubectl get nodes` works from here; raise timeout_s if it is slow.",
            ) from None
        if response.status < 300:
            return reply
        said = _message(reply.read(), response.reason)
        if not is_transient(response.status):
            raise Refused(response.status, what, said)
        busy = _Busy(response.status, what, said)
        busy.retry_after = response.headers.get("Retry-After", "")
        raise busy

    @contextmanager
    def _understood(self, path: str) -> Iterator[None]:
        try:
            yield
        except MALFORMED:
            raise SourceError(f"{self.server} answered {path} wrongly.", _CURES[404]) from None


def _body(response: Any, what: str) -> io.BytesIO:
    body = io.BytesIO()
    for chunk in response.stream():
        if body.write(chunk) and body.tell() > MAX_REPLY_BYTES:
            cause = f"The reply to {what} is over {MAX_REPLY_BYTES // 2**20} MiB."
            raise SourceError(cause, "Check that no proxy drops the request's `limit`.")
    body.seek(0)
    return body


def _message(body: Any, fallback: object) -> str:
    try:
        return str(json.loads(body)["message"])
    except MALFORMED:
        return str(fallback)


def _load_credentials(source: KubernetesSource, settings: Any) -> None:
    from kubernetes import config

    named = str(source.kubeconfig or os.environ.get("KUBECONFIG") or "")
    paths = [os.path.expanduser(path) for path in (named or "~/.kube/config").split(os.pathsep)]  # noqa: PTH111
    cure = "Set KUBECONFIG, or `kubeconfig` and `context` under collect.kubernetes."
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not (named or source.context)
    where = os.pathsep.join(paths)
    if not (found := any(path and Path(path).is_file() for path in paths)) and not in_pod:
        raise SourceError(f"There is no kubeconfig at {where}.", cure)
    try:
        if found:
            config.load_kube_config(where, source.context, settings, persist_config=False)
        else:
            config.load_incluster_config(settings)
    except Exception as error:
        # Only the client's own messages are shown: a YAML error quotes the line, token and all.
        reason = error if isinstance(error, config.ConfigException) else type(error).__name__
        what = f"The kubeconfig {where}" if found else "The pod's service account"
        raise SourceError(f"{what} cannot be used: {str(reason).rstrip('.')}.", cure) from None
