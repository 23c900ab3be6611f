"""Getting and changing single objects on an API server."""

import json
import re
from copy import deepcopy
from typing import Any
from urllib.parse import quote

from gpuledger.errors import InputError
from gpuledger.policy.show.results import Fields, Item
from gpuledger.sources.kubernetes.api import Api
from gpuledger.sources.kubernetes.objects import MALFORMED, Object
from gpuledger.sources.live import SourceError

KUEUE = "kueue.x-k8s.io/v1beta2"
KINDS = {
    "Namespace": ("v1", "namespaces"),
    "ResourceQuota": ("v1", "resourcequotas"),
    "ConfigMap": ("v1", "configmaps"),
    "NetworkPolicy": ("networking.k8s.io/v1", "networkpolicies"),
    "ResourceFlavor": (KUEUE, "resourceflavors"),
    "Cohort": (KUEUE, "cohorts"),
    "ClusterQueue": (KUEUE, "clusterqueues"),
    "LocalQueue": (KUEUE, "localqueues"),
    "WorkloadPriorityClass": (KUEUE, "workloadpriorityclasses"),
}
NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
CONTENT = ("spec", "data", "value")


class Objects(Api):
    """The collector's credentials and connection, for any path."""

    def request(self, method: str, path: str, body: Object | None = None) -> Object | None:
        """None where a GET finds nothing."""
        from urllib3.exceptions import HTTPError

        settings = self._client.configuration
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        headers |= {a["key"]: a["value"] for a in settings.auth_settings().values() if a["value"]}
        # Otherwise the server drops fields that its Kueue does not know, without a word.
        url = settings.host + path + ("?fieldValidation=Strict" if body else "")
        try:
            response = self._client.rest_client.pool_manager.request(
                method,
                url,
                body=body and json.dumps(body),
                headers=headers,
                timeout=self._timeout_s,
            )
            if response.status == 404 and method == "GET":
                return None
            answer: Object = json.loads(response.data)
            if response.status < 300:
                return answer
            said = str(answer["message"])[:400].rstrip(".")
        except (HTTPError, OSError) as error:
            cause = f"{self.server} did not answer ({type(error).__name__})."
            raise SourceError(cause, "Check that `kubectl get nodes` works from here.") from None
        except MALFORMED:
            cause = f"{self.server} answered {method} {path} wrongly."
            raise SourceError(cause, "Check the server in the kubeconfig.") from None
        cures = {401: "Log in again.", 403: "Use a kubeconfig that has this right."}
        cause = f"The API server answered {response.status}: {said}."
        raise SourceError(cause, cures.get(response.status, "Cure that, and apply again."))

    def listing(self, path: str) -> list[Object] | None:
        found = self.request("GET", path)
        return None if found is None else list(found["items"])


def collection(item: Item) -> str:
    version, plural = KINDS[item.kind]
    scope = f"/namespaces/{quote(item.namespace, '')}" if item.namespace else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}"


def address(item: Item) -> str:
    return f"{collection(item)}/{quote(item.name, '')}"


def check(item: Item) -> None:
    names = [*item.name.split("."), *filter(None, [item.namespace])]
    ours = all(key.partition(".")[0] in CONTENT for key in item.fields or {})
    removes_namespace = item.kind == "Namespace" and item.fields is None
    if (
        item.kind not in KINDS
        or removes_namespace
        or not (ours and all(map(NAME.fullmatch, names)))
    ):
        raise InputError(f"{item.label!r} is not something that a policy sets", "Set it by hand.")


def manifest(item: Item) -> Object:
    metadata = {"name": item.name} | ({"namespace": item.namespace} if item.namespace else {})
    blank = {"apiVersion": KINDS[item.kind][0], "kind": item.kind, "metadata": metadata}
    return with_fields(blank, item.fields or {})


def field_of(found: Object, path: str) -> Any:
    value: Any = found
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def selects(selector: Object, labels: Object) -> bool:
    """Whether a label selector takes an object with these labels. An empty one takes all."""

    def holds(term: Object) -> bool:
        present = term["key"] in labels
        listed = present and labels[term["key"]] in (term.get("values") or [])
        outcomes = {"In": listed, "NotIn": not listed, "Exists": present}
        return outcomes.get(term["operator"], not present)

    equal = (selector.get("matchLabels") or {}).items() <= labels.items()
    return equal and all(map(holds, selector.get("matchExpressions") or []))


def with_fields(found: Object, fields: Fields) -> Object:
    changed = deepcopy(dict(found))
    for path, value in fields.items():
        if value is None and field_of(changed, path) is None:
            continue
        *parents, last = path.split(".")
        parent = changed
        for key in parents:
            parent = parent.setdefault(key, {})
        if value is None:
            del parent[last]
        else:
            parent[last] = value
    return changed
