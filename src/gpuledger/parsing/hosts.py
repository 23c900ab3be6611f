"""Host names as telemetry spells them, and the nodes that they stand for."""

import re
from collections import defaultdict
from collections.abc import Iterable

_PORT = re.compile(r"^([^:]+):[0-9]+$")
_ADDRESS = re.compile(r"[0-9.]+|.*:.*:.*")


def host_of_instance(instance: str) -> str:
    """The host in Prometheus' label `instance`, such as n1:9400 or [fd00::7]:9400."""
    return re.sub(r":[0-9]+$", "", instance).strip("[]")


def without_port(host: str) -> str:
    """The last group of an IPv6 address is no port."""
    return _PORT.sub(r"\1", host)


def plain_name(host: str) -> str:
    """In lower case, and without a port."""
    return without_port(host.strip().lower())


def is_address(host: str) -> bool:
    return bool(_ADDRESS.fullmatch(plain_name(host)))


def short_name(host: str) -> str:
    """The plain name without its domain. An address stays whole."""
    name = plain_name(host)
    return name if is_address(name) else name.partition(".")[0]


class NodeNames:
    """Finds a host among the names of nodes."""

    def __init__(self, nodes: Iterable[str]) -> None:
        self._by_short_name: dict[str, set[str]] = defaultdict(set)
        for node in nodes:
            self._by_short_name[short_name(node)].add(node)

    def with_short_name(self, name: str) -> set[str]:
        return set(self._by_short_name.get(name, ()))

    def of_host(self, host: str) -> set[str]:
        """Those of its name; failing that, those that add a domain to it or leave its own out.

        So n1.east is n1, but it is not n1.west.
        """
        name = plain_name(host)
        near = {node: node.lower() for node in self.with_short_name(short_name(name))}
        return {node for node, lower in near.items() if lower == name} or {
            node
            for node, lower in near.items()
            if name.startswith(f"{lower}.") or lower.startswith(f"{name}.")
        }
