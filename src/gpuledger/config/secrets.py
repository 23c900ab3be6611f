"""Tokens and passwords: where one is kept, how it is read, and keeping it out of messages."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from gpuledger.config.section import Convert, Section, problem
from gpuledger.errors import InputError
from gpuledger.parsing.text import as_text


def _whole_path(path: Path) -> Path:
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for a typo)
    if not path.is_absolute():
        cure = "Give the whole path: cron and systemd start in another folder."
        raise problem("the path is relative", cure)
    return path


WholePath = Annotated[Path, Convert(after=_whole_path)]


class Secret(Section):
    """The variable or the file that holds a secret. It never holds the secret itself.

    No error quotes a value that was given or read, as that may be the secret.
    """

    env: str | None = None
    """The name of the environment variable that holds the secret."""
    file: WholePath | None = None
    """The file that holds the secret."""

    @property
    def place(self) -> str:
        """As a message names it."""
        return str(self.file or f"the variable {self.env}")

    def read(self) -> str:
        """Its text today, without a file's final line break. Raises InputError if there is none."""
        try:
            if self.file:
                text = as_text(self.file.read_bytes()).rstrip("\r\n")
            else:
                text = os.environ.get(self.env or "", "")
        except OSError as error:
            cure = "Check the path, and that this user may read it."
            raise InputError(f"{self.place} cannot be read: {error.strerror}", cure) from None
        if not text.strip():
            raise InputError(f"{self.place} is empty", "Put the secret there.")
        return text

    def read_token(self) -> str:
        """As `read`, for a secret that travels in an HTTP header."""
        if not re.fullmatch("[ -~]+", token := self.read().strip()):
            raise InputError(f"{self.place} is not one line of ASCII", "Keep only the token there.")
        return token

    @classmethod
    def prepare(cls, given: Any) -> Any:
        if not isinstance(given, dict) or [bool(value) for value in given.values()] != [True]:
            cure = "Write {env: NAME} or {file: /path}. A secret itself has no place in this file."
            raise problem("this does not name one place", cure)
        if "env" in given and not re.fullmatch(r"[A-Za-z_]\w*", str(given["env"])):
            raise problem("this is not the name of a variable", "Write it without $.", "env")
        return given


def hidden(text: str, secrets: Iterable[str]) -> str:
    """`text` without the secrets, also where a server has quoted one in JSON or in a URL."""
    forms = {
        form
        for secret in secrets
        for form in (
            secret,
            json.dumps(secret)[1:-1],
            repr(secret)[1:-1],
            quote(os.fsencode(secret), safe=""),
        )
    }
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, "[hidden]")
    return text
