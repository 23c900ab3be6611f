"""The service that commands ask."""

import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from gpuledger.config.secrets import WholePath
from gpuledger.config.section import Convert, Name, Section, problem

ACCOUNT = "gpuledger"  # that the service runs as
URL_FORM = "Write it as http://HOST:8650 or https://HOST/PATH, with no password or query."


def web_address(url: str) -> str:
    """With one slash at its end. Raises ValueError if it is no plain address of a web server."""
    parts = urlsplit(url := url.strip())
    is_plain = re.fullmatch("[!-~]+", url) and not re.search("[@?#]", url)
    if not (is_plain and parts.scheme in ("http", "https") and parts.hostname) or parts.port == 0:
        raise ValueError(url)
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}/"


def _url(text: str) -> str:
    try:
        return web_address(text)
    except ValueError:
        raise problem("this is not a plain URL", URL_FORM) from None


Url = Annotated[str, Convert(after=_url)]


class Server(Section):
    url: Url
    """The service's address. `--server` and `GPULEDGER_SERVER` override it."""
    user: Name = ACCOUNT
    """The name or uid of the account that the service runs as. No other account can decode the
    MUNGE credentials that commands send. It is not taken from a file that is merely found in the
    working folder."""
    munge_socket: WholePath | None = None
    """The socket of `munged` on the machine that runs the commands. The default is MUNGE's own."""

    @classmethod
    def prepare(cls, given: Any) -> Any:
        return {"url": given} if isinstance(given, str) else given

    @classmethod
    def unchecked(cls, **keys: Any) -> "Server":
        """Without pydantic, whose start takes longer than an answer may."""
        defaults: dict[str, Any] = {}
        return cls(**defaults).model_copy(update=keys)

    @classmethod
    def if_plain(cls, given: Any) -> "Server | None":
        """The key's value, if it is plainly right. None: it needs checking."""
        keys: dict[str, Any] = cls.prepare(given)
        if not isinstance(keys, dict) or not keys.keys() <= {"url", "user", "munge_socket"}:
            return None
        if not all(value and isinstance(value, str) for value in keys.values()):
            return None
        try:
            typed: dict[str, Any] = {"url": web_address(keys.get("url", ""))}
        except ValueError:
            return None
        if socket := keys.get("munge_socket"):
            typed["munge_socket"] = Path(socket)
        return cls.unchecked(**keys | typed) if not socket or socket.startswith("/") else None
