"""The live sources that `collect` reads."""

import re
from dataclasses import field
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from gpuledger.config.secrets import Secret, WholePath
from gpuledger.config.section import (
    SECONDS,
    Convert,
    Limits,
    Section,
    problem,
)

_ONE_OR_MANY = Convert(before=lambda given: [given] if isinstance(given, dict) else given)
Timeout = Annotated[float, Limits(gt=0, le=86_400), SECONDS]


class KubernetesSource(Section):
    cluster: str | None = None
    """The cluster's name in reports. The default is `context`. Several clusters need different
    names."""
    context: str | None = None
    """The kubeconfig's context to use. The default is its current one."""
    kubeconfig: Path | None = None
    """The kubeconfig file. By default gpuledger tries `KUBECONFIG`, `~/.kube/config` and then the
    pod's service account."""
    team_label: str | None = None
    """The label or annotation that names the team, on the pod or else on its namespace. By default
    the namespace is the team."""
    user_label: str | None = None
    """The label or annotation that names the user, on the pod or else on its namespace. Without it,
    pods have no user."""
    rack_label: str | None = None
    """The label that names a node's rack. The default is `topology.kubernetes.io/rack`, or else
    NVIDIA's, Google's or AWS's topology label."""
    timeout_s: Annotated[float, Limits(gt=0, le=3600), SECONDS] = 30
    """How long the API server may be silent before a request fails."""


class SlurmSource(Section):
    cluster: str | None = None
    """The cluster's name in reports. The default is Slurm's `ClusterName`."""
    conf: WholePath | None = None
    """The `slurm.conf` to use, for a cluster other than this machine's."""
    timeout_s: Timeout = 300
    """How long one Slurm command may take."""


def _plain_url(url: str) -> str:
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


class AwsLogin(Section):
    """With neither of the last two keys, the AWS library looks in its usual places."""

    region: str | None = None
    """The AWS region. The default is the one in `url`."""
    profile: str | None = None
    """The AWS profile to sign in with."""
    credentials_file: WholePath | None = None
    """A file in the form of `~/.aws/credentials`. With it, no other place is searched."""


class GoogleLogin(Section):
    credentials_file: WholePath | None = None
    """The key of a service account. With it, no other place is searched."""


class PrometheusSource(Section):
    url: Annotated[str, Convert(after=_plain_url)]
    """The server's address, up to but without `/api/v1/query`. It may hold no credentials, and
    redirects are not followed."""
    cluster: str | None = None
    """The cluster that the samples belong to. By default it is the cluster that has their host, so
    set it where clusters share host names."""
    labels: dict[str, str] = field(default_factory=dict)
    """Only series with all of these label values are read. That applies to every metric, including
    those of kube-state-metrics."""
    token: Secret | None = None
    """A bearer token."""
    user: str | None = None
    """The user for basic authentication. It needs `password`."""
    password: Secret | None = None
    """The password for basic authentication."""
    headers: dict[str, str] = field(default_factory=dict)
    """More HTTP headers to send. `Authorization` and `Cookie` belong in `secret_headers`."""
    secret_headers: dict[str, Secret] = field(default_factory=dict)
    """More HTTP headers to send, whose values are secrets."""
    aws: AwsLogin | None = None
    """Signs in to Amazon Managed Service for Prometheus, with the extra `aws` installed. The
    account needs `aps:QueryMetrics`. At Amazon's own address you can leave this out, and the AWS
    library looks for credentials in its usual places."""
    google: GoogleLogin | None = None
    """Signs in to Google Cloud's Managed Service for Prometheus, with the extra `google` installed.
    The account needs `roles/monitoring.viewer`. At Google's own address you can leave this out, and
    Google's library looks for credentials in its usual places."""
    ca_file: WholePath | None = None
    """A PEM file of certificates to trust, in place of the system's."""
    team_label: str | None = None
    """The label that names the team of a pod that kube-state-metrics shows. The default is that of
    the Kubernetes source."""
    user_label: str | None = None
    """The label that names the user of such a pod, with the same default."""
    timeout_s: Timeout = 60
    """How long one request may take."""

    def check(self) -> None:
        for name in self.labels:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                cure = "Use letters, digits and _."
                raise problem("this is not a label name", cure, "labels", name)
        for key in ("headers", "secret_headers"):
            for name, value in getattr(self, key).items():
                _check_header(value, key, name)
        if (self.user is None) != (self.password is None):
            raise problem("`user` and `password` go together", "Give both, or neither.")
        logins = [key for key in ("token", "user", "aws", "google") if getattr(self, key)]
        if len(logins) > 1:
            cause = f"both `{logins[0]}` and `{logins[1]}` are given"
            raise problem(cause, "Keep one.", logins[0])


def _check_header(value: str | Secret, key: str, name: str) -> None:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise problem("this is not a header name", "Use letters, digits and -.", key, name)
    if isinstance(value, str) and name.lower() in ("authorization", "cookie"):
        raise problem("this header is a secret", "Move it to secret_headers.", key, name)
    if isinstance(value, str) and not re.fullmatch("[!-~]([ -~]*[!-~])?", value):
        raise problem("a header cannot hold this", "Write one line of ASCII.", key, name)


class Sources(Section):
    slurm: Annotated[list[SlurmSource], _ONE_OR_MANY] = field(default_factory=list)
    """The Slurm clusters to read. `{}` is this machine's cluster."""
    kubernetes: Annotated[list[KubernetesSource], _ONE_OR_MANY] = field(default_factory=list)
    """The Kubernetes clusters to read. `{}` is the current one. The three label keys also apply to
    saved files and to kube-state-metrics, when those are read."""
    prometheus: Annotated[list[PrometheusSource], _ONE_OR_MANY] = field(default_factory=list)
    """The Prometheus, VictoriaMetrics or Thanos servers to read. Each signs in with at most one of
    `token`, `user`, `aws` and `google`."""

    def label_keys(self, cluster: str | None) -> dict[str, str]:
        """`team_label`, `user_label` and `rack_label` of a cluster, for all that shows its pods.

        Where the cluster or a source has no name, a key counts if all that fit agree on it.
        """
        sources: list[KubernetesSource | PrometheusSource] = [*self.kubernetes, *self.prometheus]
        named = [(one.cluster or getattr(one, "context", None), one) for one in sources]
        fitting = [one for name, one in named if name == cluster or not (name and cluster)]
        given = {
            key: {label for one in fitting if (label := getattr(one, key, None))}
            for key in ("team_label", "user_label", "rack_label")
        }
        return {key: labels.pop() for key, labels in given.items() if len(labels) == 1}
