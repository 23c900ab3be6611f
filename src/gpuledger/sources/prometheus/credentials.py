"""The headers that log in to a server, and keeping their secrets out of every message."""

import base64
import json
import os
import re
from urllib.parse import quote

from gpuledger.config.collect import PrometheusSource, Secret
from gpuledger.parsing.text import as_text
from gpuledger.sources.live import SourceError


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
