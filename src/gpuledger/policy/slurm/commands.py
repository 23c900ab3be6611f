"""The sacctmgr commands that set an object, to run or to write down."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from gpuledger.errors import InputError
from gpuledger.policy.changes import Item, Plan
from gpuledger.policy.files import command
from gpuledger.policy.slurm.state import QOS_LIMITS
from gpuledger.policy.slurm.translate import NAME
from gpuledger.replay.policy import Policy

# Each field, with the value that clears it. Limits on other resources than GPUs stay.
UNSET = {
    "qos": {
        "GrpTRES": "gres/gpu=-1",
        "MaxTRESPerUser": "gres/gpu=-1",
        "Priority": "0",
        "Preempt": "",
    },
    "account": {"QOS": "", "DefaultQOS": "-1", "GrpTRES": "gres/gpu=-1"},
}
_VALUE = re.compile(rf"gres/gpu=\d+|{NAME.pattern}(,{NAME.pattern})*")

# A script cannot weigh what it finds, so it stops wherever `apply` would have to.
_GUARDS = f"""\
assoc() {{ sacctmgr -nP show assoc "cluster=$cluster" "$@"; }}
qos() {{ sacctmgr -nP show qos where "name=$1" "format=$2"; }}
stop() {{ echo "Nothing was changed: $1. Use gpuledger policy apply." >&2; exit 1; }}
no_qos_cap() {{
  if qos "$1" GrpTRES | grep -q gres/gpu=; then stop "the QOS $1 has a GrpTRES of GPUs"; fi
}}
no_account_cap() {{
  caps=$(assoc "account=$1" WithSubAccounts WOPLimits format=GrpTRES) above=$1
  while above=$(assoc "account=$above" format=ParentName | grep .); do
    caps=$caps$(assoc "account=$above" WOPLimits format=User,GrpTRES | grep '^|')
  done
  case $caps in *gres/gpu=*) stop "a QOS's GrpTRES would lift one that holds for $1";; esac
}}
may_move() {{
  old=$(assoc "account=$1" format=User,DefaultQOS,QOS | sed -n 's/^|//p')
  case $old in
    '') return;; '|'*,*) old=normal;; '|'*) old=${{old#|}};; *) old=${{old%|*}};;
  esac
  [ "$old" != "$2" ] || return 0
  if {{ qos "$old" "$limits"; qos "$2" "$limits"; }} | grep -q '[^|]' ||
    sacctmgr -nP show qos format=Preempt | tr , '\\n' | grep -qxF "$old" ||
    assoc "account=$1" WithSubAccounts WOPLimits format=User,QOS | grep -q '^[^|].*|.' ||
    scontrol -a show partition | grep AllowQos= | grep -qv AllowQos=ALL
  then stop "the QOS $2 may not bind or admit the jobs of $1 as $old does"; fi
}}
limits={",".join(QOS_LIMITS)}"""


def check(item: Item) -> None:
    known = UNSET.get(item.kind, {})
    usable = all(
        key in known and (value is None or (isinstance(value, str) and _VALUE.fullmatch(value)))
        for key, value in (item.fields or {}).items()
    )
    removes_account = item.kind == "account" and item.fields is None
    if not (known and usable and NAME.fullmatch(item.name)) or removes_account:
        cause = f"{item.label!r} has a name or setting that cannot be given to sacctmgr"
        raise InputError(cause, "Set it by hand.")


def add(item: Item) -> list[str]:
    return ["sacctmgr", "-i", "add", "qos", f"name={item.name}"]


def delete(item: Item) -> list[str]:
    return ["sacctmgr", "-i", "delete", "qos", "where", f"name={item.name}"]


def modify(item: Item, cluster: str, usable: Collection[str] = ()) -> list[str]:
    """Given the QOS that an account has, only the difference is sent, so it goes on inheriting."""
    where = [f"name={item.name}", *[f"cluster={cluster}"] * (item.kind == "account")]
    fields, unset = item.fields or {}, UNSET[item.kind]
    settings = [f"{key}={value or unset[key]}" for key, value in fields.items()]
    if wanted := set((fields.get("QOS") or "").split(",")) - {""}:
        added, removed = (",".join(sorted(s)) for s in (wanted - {*usable}, {*usable} - wanted))
        if bool(added) != bool(removed):
            settings[list(fields).index("QOS")] = f"QOS+={added}" if added else f"QOS-={removed}"
    return ["sacctmgr", "-i", "modify", item.kind, "where", *where, "set", *settings]


def without(item: Item, keys: Collection[str]) -> Item:
    return replace(item, fields={k: v for k, v in (item.fields or {}).items() if k not in keys})


def script(plan: Plan, policy: Policy) -> Iterator[str]:
    """Lines of shell, which can be run again."""
    teams = {team.lower() for queue in policy.queues for team in queue.teams}
    # One database can serve several clusters, and an account is changed on this one only.
    yield "cluster=$(scontrol show config | sed -n 's/^ClusterName *= *//p')"
    yield '[ -n "$cluster" ]'
    yield 'exists() { [ -n "$(sacctmgr -nP show "$1" where "name=$2")" ]; }'
    yield 'preempts() { [ -n "$(sacctmgr -nP show qos where "name=$1" format=Preempt)" ]; }'
    yield from _guards(plan, policy)
    for item in plan.items:
        exists = command("exists", item.kind, item.name)
        if item.kind == "account":
            change = command(*modify(item, "")).replace(" cluster= ", ' cluster="$cluster" ')
            yield change if item.name in teams else f"if {exists}; then {change}; fi"
            continue
        yield f"{exists} || {command(*add(item))}"
        if (item.fields or {})["Preempt"]:
            yield command(*modify(item, ""))
            continue
        # Once its list has been emptied, slurmdbd 22.05 lets no other QOS preempt this one.
        yield command(*modify(without(item, ["Preempt"]), ""))
        clear = command(*modify(replace(item, fields={"Preempt": None}), ""))
        yield f"if {command('preempts', item.name)}; then {clear}; fi"


def _guards(plan: Plan, policy: Policy) -> Iterator[str]:
    yield _GUARDS
    queue_of = {team.lower(): queue.name.lower() for queue in policy.queues for team in queue.teams}
    caps = {
        item.name for item in plan.items if item.kind == "qos" and (item.fields or {})["GrpTRES"]
    }
    for item in (item for item in plan.items if item.kind == "account"):
        fields = item.fields or {}
        if "GrpTRES" in fields:
            yield command("no_qos_cap", queue_of[item.name])
        if "DefaultQOS" in fields:
            yield command("may_move", item.name, fields["DefaultQOS"])
        if fields.get("DefaultQOS") in caps:
            yield command("no_account_cap", item.name)
