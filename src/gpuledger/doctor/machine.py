"""What this machine offers, found without running a program or contacting a server."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from gpuledger.doctor.document import listing
from gpuledger.errors import InputError
from gpuledger.sources.live import Check
from gpuledger.sources.nvml.driver import find_cards


def look_around() -> tuple[list[Check], str]:
    """The checks, and a gpuledger.yaml to start from."""
    sacct, kubeconfig = shutil.which("sacct"), _kubeconfig()
    checks = [
        Check("Slurm", "ok", f"sacct is at {sacct}.")
        if sacct
        else Check("Slurm", "warning", "sacct is not on the path.", "For Slurm, use a login node."),
        Check("Kubernetes", "ok", f"There is a kubeconfig at {kubeconfig}.")
        if kubeconfig
        else Check(
            "Kubernetes", "warning", "There is no kubeconfig.", "For Kubernetes, set KUBECONFIG."
        ),
        _gpus(),
    ]
    if all(check.status != "ok" for check in checks):
        cure = "Name a Prometheus below, give exported files, or try `gpuledger demo`."
        checks.append(Check("sources", "problem", "There is nothing to read here.", cure))
    return checks, "\n".join(_starter(bool(sacct), bool(kubeconfig))) + "\n"


def _kubeconfig() -> str | None:
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = map(os.path.expanduser, listed.split(os.pathsep))
    return next((path for path in paths if os.access(path, os.R_OK) and Path(path).is_file()), None)


def _gpus() -> Check:
    try:
        cards = find_cards()
    except InputError as error:
        finding = f"{error.cause[0].upper()}{error.cause[1:]}."
        return Check(
            "GPUs", "warning", finding, "For `watch`, use a machine where `nvidia-smi` works."
        )
    if failed := [f"GPU {card.index} ({card.fault})" for card in cards if card.fault]:
        return Check("GPUs", "problem", f"{listing(failed)} cannot be read.", "See `nvidia-smi`.")
    models = Counter(card.model for card in cards)
    found = listing([f"{count} × {model}" for model, count in models.items()])
    return Check("GPUs", "ok", f"{found}. Measure a run with `gpuledger watch -- COMMAND`.")


def _starter(slurm: bool, kubernetes: bool) -> Iterator[str]:
    yield "# gpuledger.yaml"
    yield "currency: USD"
    yield "# rate: 2.50  # the price of a GPU-hour"
    yield "collect:" if slurm or kubernetes else "# collect:"
    if slurm:
        yield "  slurm: {}"
    if kubernetes:
        yield "  kubernetes: {}  # the kubeconfig's current context"
    yield (
        "  # " if slurm or kubernetes else "#   "
    ) + "prometheus: {url: 'http://HOST:9090'}  # the one that scrapes the GPU exporter"
