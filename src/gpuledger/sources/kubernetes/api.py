"""Listing and watching, through the official client. Objects stay the server's own JSON."""

import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from gpuledger.config.collect import KubernetesSource
from gpuledger.sources.kubernetes.objects import MALFORMED, Object
from gpuledger.sources.live import SourceError

PAGE_SIZE = 500
MAX_REPLY_BYTES = 256 * 2**20  # of a page, or of one brief watch
# A watch never says that it has caught up, so each lasts the shortest time that can be asked for.
_WATCH_S = 1
_DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")
_CURES = {
    401: "Log in again, or renew the token in the kubeconfig.",
    403: "Grant the ClusterRole in deploy/kubernetes/collector.yaml.",
    404: "Check that the kubeconfig's server is a Kubernetes API server.",
}
_LATER = "The next run takes up where this one stopped."


class Refused(SourceError):
    def __init__(self, status: int, what: str, message: str) -> None:
        self.status = status
        cause = f"The API server answered {status} to {what}: {message[:300].rstrip('.')}."
        super().__init__(cause, _CURES.get(status, _LATER))


class Api:
    def __init__(self, source: KubernetesSource) -> None:
        try:
            from kubernetes import client
        except ImportError:
            cure = "Install it with: pip install 'gpuledger[kubernetes]'"
            raise SourceError("The Kubernetes client is not installed.", cure) from None
        settings = client.Configuration()
        _load_credentials(source, settings)
        settings.retries = 1
        self.server = str(settings.host).rpartition("@")[2]
        self._timeout_s = source.timeout_s
        self._client = client.ApiClient(settings)
        core = client.CoreV1Api(self._client)
        self._custom = client.CustomObjectsApi(self._client).list_cluster_custom_object
        self._calls: dict[str, Callable[..., Any]] = {
            "Pod": core.list_pod_for_all_namespaces,
            "Node": core.list_node,
        }

    def close(self) -> None:
        self._client.close()

    def current_version(self, kind: str) -> str | None:
        """The server's resourceVersion; None where it has no such kind."""
        if kind in self._calls:
            return str(self._page(kind, limit=1)["metadata"]["resourceVersion"])
        for version in _DRA_VERSIONS:
            self._calls[kind] = partial(self._custom, "resource.k8s.io", version, _plural(kind))
            try:
                return self.current_version(kind)
            except Refused as refusal:
                if refusal.status != 404:
                    raise
        return None

    def pages(self, kind: str) -> Iterator[Object]:
        token = None
        while True:
            page = self._page(kind, limit=PAGE_SIZE, **({"_continue": token} if token else {}))
            yield page
            if not (token := page["metadata"].get("continue")):
                return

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
        what = f"a watch of {_plural(kind)}"
        options = {"watch": True, "allow_watch_bookmarks": True, "timeout_seconds": _WATCH_S}
        with self._request(kind, what, resource_version=since, **options) as response:
            for line in _body(response, what):
                if not line.endswith(b"\n"):
                    return  # cut off by the time-out; the next watch repeats it
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise Refused(event["object"]["code"], what, event["object"]["message"])
                yield event

    def _page(self, kind: str, **options: Any) -> Object:
        what = f"a list of {_plural(kind)}"
        with self._request(kind, what, **options) as response:
            page: Object = json.load(_body(response, what))
            if not page["metadata"]["resourceVersion"]:
                raise ValueError("a list has no resourceVersion")
            return page

    @contextmanager
    def _request(self, kind: str, what: str, **options: Any) -> Iterator[Any]:
        from kubernetes.client.exceptions import ApiException
        from urllib3.exceptions import HTTPError

        timeouts_s = (self._timeout_s, self._timeout_s + _WATCH_S * ("watch" in options))
        try:
            call = self._calls[kind]
            with call(_preload_content=False, _request_timeout=timeouts_s, **options) as response:
                if response.status != 200:
                    said = _message(_body(response, what).read(), response.reason)
                    raise Refused(response.status, what, said)
                yield response
        except (HTTPError, OSError, ApiException) as error:
            if status := getattr(error, "status", None):
                message = _message(getattr(error, "body", ""), getattr(error, "reason", ""))
                raise Refused(status, what, message) from None
            reason = str(getattr(error, "reason", None) or error).rpartition("): ")[2].rstrip(".")
            raise SourceError(
                f"{self.server} did not answer {what}: {reason}.",
                "Check that `kubectl get nodes` works from here; raise timeout_s if it is slow.",
            ) from None
        except MALFORMED:
            raise SourceError(f"{self.server} answered {what} wrongly.", _CURES[404]) from None


def _body(response: Any, what: str) -> io.BytesIO:
    body = io.BytesIO()
    for chunk in response.stream():
        if body.write(chunk) and body.tell() > MAX_REPLY_BYTES:
            cause = f"The reply to {what} is over {MAX_REPLY_BYTES // 2**20} MiB."
            raise SourceError(cause, "Check that no proxy drops the request's `limit`.")
    body.seek(0)
    return body


def _plural(kind: str) -> str:
    return f"{kind.lower()}s"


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
