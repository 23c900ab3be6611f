"""Single requests to the API server, with the collector's credentials and no retries."""

import json
from typing import Any
from urllib.parse import quote, urlencode

from gpuledger.sources.kubernetes.api import Api, Refused
from gpuledger.sources.kubernetes.objects import Object
from gpuledger.sources.live import SourceError


def path_of(api_version: str, namespace: str, *parts: str) -> str:
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    return "/".join([root, "namespaces", *(quote(part, safe="") for part in (namespace, *parts))])


class Requests(Api):
    def ask(self, method: str, path: str, body: Object | None = None, **query: Any) -> Object:
        from urllib3.exceptions import HTTPError

        settings = self._client.configuration
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{kind}", "Accept": "application/json"}
        logins = settings.auth_settings().values()
        headers |= {login["key"]: login["value"] for login in logins if login["value"]}
        try:
            response = self._client.rest_client.pool_manager.request(
                method,
                f"{settings.host}{path}?{urlencode(query)}",
                body=body and json.dumps(body),
                headers=headers,
                timeout=self._timeout_s,
                retries=False,
            )
            answer: Object = json.loads(response.data)
        except (HTTPError, OSError, ValueError) as error:
            cause = f"{self.server} did not answer {method} {path}: {type(error).__name__}."
            raise SourceError(cause, "Check that `kubectl get nodes` works from here.") from None
        if response.status >= 300:
            raise Refused(response.status, f"{method} {path}", str(answer.get("message")))
        return answer

    def pods(self, namespace: str) -> list[Object]:
        found: list[Object] = []
        query = {"limit": "500"}
        while True:
            page = self.ask("GET", path_of("v1", namespace, "pods"), None, **query)
            found += page.get("items") or []
            if not (token := page["metadata"].get("continue")):
                return found
            query["continue"] = token
