"""Requests to the query API, with time-outs and bounded retries."""

import base64
import io
import json
import os
import re
import ssl
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import httpx

from gpuledger.config.collect import PrometheusSource
from gpuledger.config.secrets import Secret
from gpuledger.parsing.text import as_text
from gpuledger.sources.live import SourceError
from gpuledger.sources.telemetry.consumers import NAME_PATTERNS


class Credentials:
    """Read afresh in each round, as tokens are rotated."""

    def __init__(self, source: PrometheusSource) -> None:
        self._secrets: set[str] = set()
        self.headers = dict(source.headers)
        for name, secret in source.secret_headers.items():
            self.headers[name] = self._header(secret, f"the header {name}")
        if source.token:
            token = self._header(source.token, "the token").removeprefix("Bearer ")
            self.headers["Authorization"] = f"Bearer {token}"
        if source.password:
            password = _read(source.password, "the password")
            pair = base64.b64encode(os.fsencode(f"{source.user}:{password}")).decode()
            self._secrets |= {password, pair}
            self.headers["Authorization"] = f"Basic {pair}"

    def hide(self, text: str) -> str:
        """A server or a proxy may quote the request in its reply."""
        forms = {
            form
            for secret in self._secrets
            for form in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], _in_url(secret))
        }
        for form in sorted(forms, key=len, reverse=True):
            text = text.replace(form, "[hidden]")
        return text

    def _header(self, secret: Secret, what: str) -> str:
        value = _read(secret, what).strip()
        if not re.fullmatch("[ -~]+", value):
            raise SourceError(
                f"{what.capitalize()} is not one line of ASCII.", f"Check {_place(secret)}."
            )
        self._secrets |= {value, value.split()[-1]}
        return value


def _read(secret: Secret, what: str) -> str:
    try:
        if secret.file:
            value = as_text(secret.file.read_bytes()).rstrip("\r\n")
        else:
            value = os.environ.get(secret.env or "", "")
    except OSError as error:
        cause = f"The file of {what} cannot be read: {error.strerror}."
        raise SourceError(cause, f"Check {secret.file}.") from None
    if not value:
        raise SourceError(f"{what.capitalize()} is missing.", f"Put it in {_place(secret)}.")
    return value


def _place(secret: Secret) -> str:
    return str(secret.file or f"the variable {secret.env}")


def _in_url(secret: str) -> str:
    return quote(os.fsencode(secret), safe="")


RETRY_WAITS_S = (0.5, 2.0)
MAX_RETRY_AFTER_S = 30
MAX_REPLY_BYTES = 256 * 2**20

_OVER_LIMIT = re.compile(r"too many (samples|points|chunks|series)|too large|exceed|limit", re.I)
_TIMED_OUT = re.compile(r"timed? ?out|deadline", re.I)
_NOT_THE_API = (ValueError, KeyError, TypeError, RecursionError)
_URL_CURE = "Check `url`: it is the address before /api/v1/query."


class TooMuchError(SourceError):
    """A shorter period may be served."""


class TooSlowError(TooMuchError):
    """A shorter period may be served, unless the server hangs."""


class _PassingError(SourceError):
    wait_s = 0.0


class PrometheusClient:
    def __init__(self, source: PrometheusSource) -> None:
        self._source, credentials = source, Credentials(source)
        self.hide = credentials.hide
        try:
            verify = ssl.create_default_context(cafile=source.ca_file)
        except OSError as error:
            cause = f"The CA file cannot be used: {error.strerror}."
            raise SourceError(cause, f"Check that {source.ca_file} is a PEM file.") from None
        headers = httpx.Headers(credentials.headers)
        if httpx.URL(source.url).host in ("localhost", "127.0.0.1", "::1"):
            headers.setdefault("Accept-Encoding", "identity")  # gzip would only cost time
        self._http = httpx.Client(
            headers=headers, verify=verify, timeout=source.timeout_s, follow_redirects=False
        )

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, parameters: Mapping[str, str] | None = None) -> io.BytesIO:
        """The body of a reply that succeeded. Raises SourceError."""
        for wait_s in RETRY_WAITS_S:
            try:
                return self._get_once(path, parameters)
            except _PassingError as error:
                time.sleep(max(wait_s, error.wait_s))
        return self._get_once(path, parameters)

    def data(self, path: str, parameters: Mapping[str, str] | None = None) -> Any:
        try:
            return json.load(self.get(path, parameters))["data"]
        except _NOT_THE_API:
            raise SourceError("The reply is not that of a Prometheus API.", _URL_CURE) from None

    def _get_once(self, path: str, parameters: Mapping[str, str] | None) -> io.BytesIO:
        body, deadline_s = io.BytesIO(), time.monotonic() + self._source.timeout_s
        try:
            with self._http.stream("GET", self._source.url + path, params=parameters) as reply:
                for chunk in reply.iter_bytes():
                    if time.monotonic() > deadline_s:
                        raise httpx.ReadTimeout("a reply that trickles")
                    if body.write(chunk) and body.tell() > MAX_REPLY_BYTES:
                        cause = f"The reply is over {MAX_REPLY_BYTES // 2**20} MiB."
                        raise TooMuchError(cause, "Narrow it with `labels`.")
        except httpx.ReadTimeout:
            cause = f"The server gave no answer in {self._source.timeout_s:g} s."
            raise TooSlowError(cause, "Check its load, or raise `timeout_s`.") from None
        except httpx.HTTPError as error:
            cause = f"The server cannot be reached: {self._quoted(str(error) or 'no answer')}."
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                raise SourceError(cause, "Name its authority's certificate as `ca_file`.") from None
            raise _PassingError(cause, "Check that it is running, and the URL.") from None
        if reply.status_code != httpx.codes.OK:
            raise self._refusal(reply, body.getvalue().decode(errors="replace"))
        body.seek(0)
        return body

    def _refusal(self, reply: httpx.Response, body: str) -> SourceError:
        status = reply.status_code
        answered = f"The server answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
        if reply.is_redirect:
            target = self._quoted(
                re.sub(r"[?#].*|(?<=//).*@", "", reply.headers.get("location", ""))
            )
            cure = "Redirects are not followed. Give the final address as `url`."
            return SourceError(f"{answered}, pointing to {target}.", cure)
        if status in (401, 403):
            return SourceError(f"{answered}.", "Check `token`, or `user` and `password`.")
        if status in (404, 405):
            return SourceError(f"{answered}.", _URL_CURE)
        try:
            said = str(json.loads(body)["error"])
        except _NOT_THE_API:
            said = "" if body.lstrip().startswith("<") else body
        # VictoriaMetrics repeats the whole query before it gives the cause.
        said = re.sub(r'query=".*?(?<!\\)"', "the query", said, count=1)
        cause = f"{answered}: {self._quoted(said)}." if said.strip() else f"{answered}."
        if status == 504 or (status != 429 and _TIMED_OUT.search(said)):
            return TooSlowError(cause, "Check its load, or narrow the query with `labels`.")
        if status in (413, 422) or (status != 429 and _OVER_LIMIT.search(said)):
            return TooMuchError(cause, "Raise the server's limit, or narrow it with `labels`.")
        if status != 429 and status < 500:
            return SourceError(cause, "Check `labels` and `headers`.")
        passing = _PassingError(cause, "Check the server's log.")
        if (asked := reply.headers.get("retry-after", "")).isdecimal():
            passing.wait_s = min(float(asked), MAX_RETRY_AFTER_S)
        return passing

    def _quoted(self, text: str) -> str:
        return " ".join(self.hide(text).split())[:300].rstrip(".")


def selector(labels: Mapping[str, str], pattern: str | None = None) -> str:
    pattern = pattern or "|".join(f"({each})" for each in NAME_PATTERNS.values() if each)
    return f"{{{','.join([f'__name__=~{_quoted(pattern)}', *matchers(labels)])}}}"


def matchers(labels: Mapping[str, str]) -> list[str]:
    return [f"{name}={_quoted(value)}" for name, value in sorted(labels.items())]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
