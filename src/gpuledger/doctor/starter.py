"""A gpuledger.yaml to start from, and the steps that install the service with it."""

import json
import re
import shlex
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from gpuledger.config.service import Service


@dataclass(frozen=True)
class Starter:
    """For a site with these sources. Each line of `config` that begins with # loads without it."""

    slurm: bool
    kubernetes: bool
    prometheus: Sequence[str]  # URLs
    zone: str
    admin: str | None  # the user who is setting it up
    variables: Mapping[str, str]  # that Slurm's commands need, and systemd would not set

    @property
    def config(self) -> str:
        lines = (*self._prices(), *self._sources(), *self._messages(), *self._service())
        return "\n".join(lines) + "\n"

    @property
    def steps(self) -> list[str]:
        """Lines of shell, to run in a clone."""
        return list(_with_helm() if self.kubernetes and not self.slurm else self._with_systemd())

    def _prices(self) -> Iterator[str]:
        yield f"timezone: {self.zone}  # where days, weeks and billing periods begin"
        yield "currency: USD"
        yield "# rate: 2.50  # the price of a GPU-hour"
        yield "# keep_samples_days: 90  # delete older samples, and keep their sums"

    def _sources(self) -> Iterator[str]:
        yield "collect:"
        if self.slurm:
            yield "  slurm: {}"
        if self.kubernetes:
            yield "  kubernetes: {}  # or {team_label: KEY}, if your teams are not namespaces"
        if self.prometheus:
            yield "  prometheus:"
            yield from (f"    - url: {json.dumps(url)}" for url in self.prometheus)
        else:
            yield "  # prometheus: {url: 'http://HOST:9090'}  # the one that scrapes your GPUs"

    def _messages(self) -> Iterator[str]:
        yield "# notify:  # nothing is sent without it"
        yield "#   mail: {host: smtp.example.org, from: gpus@example.org}"
        yield "#   operator: admin@example.org"
        yield "#   user_template: '{user}@example.org'"
        yield "#   team_template: '{team}-leads@example.org'"
        yield "#   job_end: wasteful  # mail the owner when a wasteful job ends; or `all`"
        yield "#   habits: true  # tell owners once of a script that keeps wasting GPUs"
        yield "# alerts: [idle_job, hung_job, budget, stale_collector]"

    def _service(self) -> Iterator[str]:
        yield "service:"
        yield "  every_s: 60"
        yield "  # digest: monday 08:00"
        if self.slurm:
            yield "  # reclaim: warn-only  # tell the owners of idle jobs; `enforce` frees them"
            yield "  # host: 0.0.0.0  # for other machines. It is plain HTTP: put TLS in front"
            yield "dashboard:"
            yield "  munge: true  # users see their own jobs, and coordinators their accounts'"
            yield f"  admins: [{json.dumps(self.admin or 'root')}]  # or group:NAME"

    def _with_systemd(self) -> Iterator[str]:
        package = "'.[kubernetes]'" if self.kubernetes else "."
        yield "sudo python3 -m venv /opt/gpuledger"
        yield f"sudo /opt/gpuledger/bin/pip install {package}"
        yield "sudo ln -s /opt/gpuledger/bin/gpuledger /usr/local/bin/"
        yield "sudo useradd --system gpuledger"
        yield "sudo install -D -m 644 gpuledger.yaml /etc/gpuledger/gpuledger.yaml"
        yield "sudo install -m 600 /dev/null /etc/gpuledger/secrets.env"
        for key, value in self.variables.items():
            yield _appending(f"{key}={value}", "secrets.env")
        if self.kubernetes:
            yield "sudo install -m 640 -g gpuledger KUBECONFIG_FILE /etc/gpuledger/kubeconfig"
            yield _appending("KUBECONFIG=/etc/gpuledger/kubeconfig", "secrets.env")
        yield _appending("store: /var/lib/gpuledger", "gpuledger.yaml")
        port = Service().port
        if self.slurm:
            yield _appending(f"server: http://127.0.0.1:{port}", "gpuledger.yaml")
        yield "sudo install -m 644 deploy/gpuledger.service /etc/systemd/system/"
        yield "sudo systemctl enable --now gpuledger"
        yield f"curl http://127.0.0.1:{port}/healthz"
        if self.slurm:
            yield "# Under Slurm's PrivateData, or to reclaim, make the account an operator:"
            yield "# sudo sacctmgr add user gpuledger account=root adminlevel=operator"
            host = name if re.fullmatch(r"[\w.-]+", name := socket.gethostname()) else "HOST"
            yield "# For other login nodes, set service.host. Install gpuledger on each, with only"
            yield f"# `server: {{url: 'http://{host}:{port}', user: UID}}` in its"
            yield "# /etc/gpuledger/gpuledger.yaml. UID is what `id -u gpuledger` prints here."
        else:
            yield "sudo journalctl -u gpuledger  # it has the dashboard's address and token"


def _appending(line: str, file: str) -> str:
    return f"echo {shlex.quote(line)} | sudo tee -a /etc/gpuledger/{file}"


def _with_helm() -> Iterator[str]:
    image = f"REGISTRY/gpuledger:{version('gpuledger')}"
    yield f"docker build -f deploy/Dockerfile -t {image} ."
    yield f"docker push {image}"
    yield (
        "helm install gpuledger deploy/helm --namespace gpuledger --create-namespace "
        "--set image.repository=REGISTRY/gpuledger --set-file configFile=gpuledger.yaml"
    )
