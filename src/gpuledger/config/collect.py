"""The live sources."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from gpuledger.config.section import SECONDS, Section, problem


class KubernetesSource(Section):
    cluster: str | None = None  # its name in reports; by default `context`
    context: str | None = None  # by default the kubeconfig's current one
    kubeconfig: Path | None = None  # else $KUBECONFIG, ~/.kube/config, the pod's service account
    team_label: str | None = None  # a pod without it belongs to its namespace
    user_label: str | None = None
    rack_label: str | None = None
    timeout_s: Annotated[float, Field(gt=0, le=3600), SECONDS] = 30  # of silence from the server


_SECRET_CURE = "Write {env: NAME} or {file: /path}. A secret itself has no place in this file."


def _whole_path(path: Path) -> Path:
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for a typo)
    if not path.is_absolute():
        cure = "Give the whole path: cron and systemd start in another folder."
        raise problem("the path is relative", cure)
    return path


WholePath = Annotated[Path, AfterValidator(_whole_path)]
Timeout = Annotated[float, Field(gt=0, le=86_400), SECONDS]


class Secret(Section):
    """Where a secret is kept. No complaint quotes a value, which may be the secret itself."""

    env: str | None = None
    file: WholePath | None = None

    @model_validator(mode="before")
    @classmethod
    def _one_place(cls, given: Any) -> Any:
        if not isinstance(given, dict) or [bool(value) for value in given.values()] != [True]:
            raise problem("this does not name one place", _SECRET_CURE)
        if "env" in given and not re.fullmatch(r"[A-Za-z_]\w*", str(given["env"])):
            raise problem("this is not the name of a variable", "Write it without $.", "env")
        return given


class SlurmSource(Section):
    cluster: str | None = None  # default: ClusterName
    conf: WholePath | None = None  # the slurm.conf of another cluster than this machine's
    timeout_s: Timeout = 300


class PrometheusSource(Section):
    url: str
    cluster: str | None = None
    labels: dict[str, str] = Field(default={})  # only series that have all of these
    token: Secret | None = None
    user: str | None = None
    password: Secret | None = None
    headers: dict[str, str] = Field(default={})
    secret_headers: dict[str, Secret] = Field(default={})
    ca_file: WholePath | None = None
    timeout_s: Timeout = 60

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        url = url.strip()
        if re.search("[@?#]", url):
            cure = "Give the server's address alone, and credentials as `token` or `password`."
            raise problem("the URL holds credentials or a query", cure)
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or " " in url or not url.isprintable():
            raise problem("this is not a URL", "Write it as http://HOST:9090.")
        return re.sub(r"(/api/v1(/query(_range)?)?|/graph|/query|/vmui)?/*$", "", url, count=1)

    @field_validator("labels")
    @classmethod
    def _label_names(cls, labels: dict[str, str]) -> dict[str, str]:
        for name in labels:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise problem("this is not a label name", "Use letters, digits and _.", name)
        return labels

    @field_validator("headers", "secret_headers")
    @classmethod
    def _sendable(cls, headers: dict[str, Any]) -> dict[str, Any]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
                raise problem("this is not a header name", "Use letters, digits and -.", name)
            if isinstance(value, str) and name.lower() in ("authorization", "cookie"):
                raise problem("this header is a secret", "Move it to secret_headers.", name)
            if isinstance(value, str) and not re.fullmatch("[!-~]([ -~]*[!-~])?", value):
                raise problem("a header cannot hold this", "Write one line of ASCII.", name)
        return headers

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if (self.user is None) != (self.password is None):
            raise problem("`user` and `password` go together", "Give both, or neither.")
        if self.token and self.user:
            raise problem("both `token` and `user` are given", "Keep one.", "token")
        return self


class Sources(Section):
    slurm: list[SlurmSource] = Field(default=[])
    kubernetes: list[KubernetesSource] = Field(default=[])
    prometheus: list[PrometheusSource] = Field(default=[])

    @field_validator("*", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, dict) else given


class CollectKeys(Section):
    """Keys at the top of the file."""

    collect: Sources = Field(default_factory=Sources)
