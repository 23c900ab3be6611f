"""gpuledger policy"""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from gpuledger.cli import options
from gpuledger.cli.commands import Argument, Group, Option, command
from gpuledger.errors import InputError

Slurm = Annotated[bool, Option("--slurm", help="The scheduler is Slurm.")]
Kueue = Annotated[bool, Option("--kueue", help="The scheduler is Kueue.")]
Cluster = Annotated[
    str | None,
    Option(
        metavar="NAME", help="The cluster to use, if the configuration has several under `collect`."
    ),
]
Gpus = Annotated[
    int | None,
    Option(
        metavar="N",
        min=1,
        max=10**7,
        help="For Kueue, how many GPUs the queues share. `export` needs it, and `apply` "
        "can count them on the nodes.",
    ),
]
PluginNamespace = Annotated[
    str,
    Option(metavar="NAME", help="For Kueue, the namespace in which NVIDIA's device plugin runs."),
]


def import_(
    slurm: Slurm = False,
    kueue: Kueue = False,
    output: options.Output = None,
    cluster: Cluster = None,
    config: options.ConfigFile = None,
) -> None:
    """Write the scheduler's settings as a policy file.

    It also lists the settings that a replay cannot model.

    \b
    Example:
      gpuledger policy import --slurm --output today.yaml
    """
    from gpuledger.config.settings import settle
    from gpuledger.policy.run import Where, import_policy

    _write(*import_policy(Where(_scheduler(slurm, kueue), cluster), settle(config)), output)


def export(
    file: Annotated[Path, Argument(metavar="POLICY", help="The policy file to translate.")],
    slurm: Slurm = False,
    kueue: Kueue = False,
    gpus: Gpus = None,
    plugin_namespace: PluginNamespace = "gpu-operator",
    budgets: Annotated[
        bool,
        Option("--budgets", help="For Slurm, also limit each account to its budget in GPU-hours."),
    ] = False,
    output: options.Output = None,
    cluster: Annotated[
        str | None,
        Option(metavar="NAME", help="Include only the tenants' contracts for this cluster."),
    ] = None,
    config: options.ConfigFile = None,
) -> None:
    """Turn a policy into Slurm commands or Kueue manifests.

    It changes no cluster.

    \b
    Examples:
      gpuledger policy export shared.yaml --slurm
      gpuledger policy export shared.yaml --kueue --gpus 512 --output queues.yaml
    """
    from gpuledger.config.settings import settle
    from gpuledger.policy.run import Where, export_policy

    if output and output.resolve() == file.resolve():
        raise InputError("--output is the policy itself", "Choose another file.", file=output)
    where = Where(_scheduler(slurm, kueue), cluster, gpus, plugin_namespace)
    settings, now = settle(config), datetime.now(UTC)
    _write(*export_policy(file, where, settings, now, with_budgets=budgets), output)


def apply(
    file: Annotated[
        Path, Argument(metavar="FILE", help="The policy file, or with --undo an undo file.")
    ],
    slurm: Slurm = False,
    kueue: Kueue = False,
    undo: Annotated[
        bool, Option("--undo", help="Put back the settings that an earlier run saved in FILE.")
    ] = False,
    yes: Annotated[
        bool,
        Option("--yes", help="Change the cluster. Without this, the differences are only shown."),
    ] = False,
    undo_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="Save the undo file in this folder. Default: beside FILE."),
    ] = None,
    gpus: Gpus = None,
    plugin_namespace: PluginNamespace = "gpu-operator",
    format: options.AnyDataFormat = options.DataFormat.table,
    timezone: options.Timezone = None,
    cluster: Cluster = None,
    config: options.ConfigFile = None,
) -> None:
    """Compare the scheduler with a policy, and change it.

    It only shows the differences, unless you give --yes. Then it saves an undo file and makes the
    changes.

    \b
    Examples:
      gpuledger policy apply shared.yaml --slurm
      gpuledger policy apply shared.yaml --slurm --yes
    """
    from gpuledger.cli.output import show_document, tell
    from gpuledger.config.settings import settle
    from gpuledger.policy.document import document
    from gpuledger.policy.run import Where, apply_policy, apply_undo

    settings, now = settle(config, timezone=timezone), datetime.now(UTC)
    folder = (undo_dir or file.parent) if yes else None
    if undo:
        applied = apply_undo(file, cluster, settings, folder, now)
    else:
        where = Where(_scheduler(slurm, kueue), cluster, gpus, plugin_namespace)
        applied = apply_policy(file, where, settings, folder, now)
    show_document(document(applied), format)
    if applied.error:
        tell(f"error: {applied.error}")
        raise SystemExit(1)


def _scheduler(slurm: bool, kueue: bool) -> Literal["slurm", "kueue"]:
    if slurm == kueue:
        cause = "two schedulers are named" if slurm else "no scheduler is named"
        raise InputError(cause, "Give either --slurm or --kueue.")
    return "slurm" if slurm else "kueue"


def _write(text: str, warnings: list[str], output: Path | None) -> None:
    from gpuledger.cli.output import save, warn

    if output:
        save(output, text.encode(), "--output")
    else:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
    warn(warnings)


COMMANDS = [
    Group(
        "policy",
        [command(import_, "import"), command(export), command(apply)],
        help="Read a scheduling policy from Slurm or Kueue, or apply one to it.",
    )
]
