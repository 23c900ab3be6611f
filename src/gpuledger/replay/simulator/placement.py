"""Which GPUs are free, and which of them a job gets.

A set of nodes is a number with a bit for each, so that a search is a few ANDs.
"""

import math
import random
from array import array
from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gpuledger.replay.policy import Placement, Policy, ShareMode
from gpuledger.replay.simulator.model import Job, Node, Places, members

Load = tuple[float, float]  # CPUs, and MiB of memory


_FEW = 12  # up to this many nodes, a loop is quicker than NumPy

UNITS = 7000  # to a GPU: thousandths and MIG's sevenths are both whole

_MIG_UNITS = tuple(slices * UNITS // 7 for slices in (1, 2, 3, 4, 7))


class Hosts:
    """Free CPUs and memory, where nodes and jobs state them. They bind only jobs of one node."""

    def __init__(self, nodes: Sequence[Node], units_per_gpu: int) -> None:
        self._cpus = array("d", (node.cpus or math.inf for node in nodes))
        self._memory_mib = array("d", (node.memory_mib or math.inf for node in nodes))
        self._units = array("d", (node.gpus * units_per_gpu for node in nodes))
        self._views = [np.frombuffer(free) for free in (self._cpus, self._memory_mib, self._units)]
        self._most_cpus = max(1, *(node.cpus or 0 for node in nodes))
        self._most_units = max(1, *self._units)

    def change(self, node: int, load: Load | None, units: int, sign: int) -> None:
        self._units[node] += sign * units
        if load:
            self._cpus[node] += sign * load[0]
            self._memory_mib[node] += sign * load[1]

    def with_room(self, nodes: int, load: Load) -> int:
        cpus, memory_mib = load[0] - 1e-6, load[1] - 1e-6
        if nodes.bit_count() > _FEW:
            fits = (self._views[0] >= cpus) & (self._views[1] >= memory_mib)
            return nodes & int.from_bytes(np.packbits(fits, bitorder="little").tobytes(), "little")
        for node in members(nodes):
            if self._cpus[node] < cpus or self._memory_mib[node] < memory_mib:
                nodes ^= 1 << node
        return nodes

    def fullest(self, nodes: int) -> int:
        """Best fit: the node with the least CPU and GPU left, weighed equally."""
        if nodes.bit_count() <= _FEW:
            return min(members(nodes), key=self._left)
        packed = np.frombuffer(nodes.to_bytes(-(-len(self._cpus) // 8), "little"), np.uint8)
        chosen = np.unpackbits(packed, bitorder="little").nonzero()[0]
        cpus, units = self._views[0].take(chosen), self._views[2].take(chosen)
        left = np.minimum(cpus / self._most_cpus, 1) + units / self._most_units
        return int(chosen[left.argmin()])

    def _left(self, node: int) -> float:
        return min(self._cpus[node] / self._most_cpus, 1) + self._units[node] / self._most_units


class Fleet:
    """The free GPUs of every node, whole and in part, and which nodes are up."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.largest = max((node.gpus for node in nodes), default=0)
        self.bit = [1 << position for position in range(len(nodes))]
        self.free = [(1 << node.gpus) - 1 for node in nodes]  # a bit for each wholly free GPU
        self.outages = [0] * len(nodes)  # they may overlap
        self.with_free = [0] * (self.largest + 1)  # the up nodes with that many free GPUs
        self.of_size = [0] * (self.largest + 1)
        for node, bit in zip(nodes, self.bit, strict=True):
            self.with_free[node.gpus] |= bit
            self.of_size[node.gpus] |= bit
        self.sizes = [size for size in range(self.largest, 0, -1) if self.of_size[size]]
        self.free_gpus = sum(node.gpus for node in nodes)
        self.lasting = (1 << len(nodes)) - 1  # not retired
        self.shared: list[tuple[int, int, int]] = []  # free units, node and GPU bit, tightest first
        self._units_left: dict[tuple[int, int], int] = {}
        stated = any(node.cpus or node.memory_mib for node in nodes)
        self.hosts = Hosts(nodes, UNITS) if stated else None
        self.changed = set(range(len(nodes)))  # since a reservation last looked

    def nodes_by(self, field: str) -> dict[str | None, int]:
        sets: dict[str | None, int] = {}
        for node, bit in zip(self.nodes, self.bit, strict=True):
            sets[getattr(node, field)] = sets.get(getattr(node, field), 0) | bit
        return sets

    def empty(self, allowed: int) -> int:
        nodes = 0
        for size in self.sizes:
            nodes |= self.with_free[size] & self.of_size[size]
        return nodes & allowed

    def free_units(self, allowed: int) -> int:
        units = 0
        for count, nodes in enumerate(self.with_free):
            if count and (nodes := nodes & allowed):
                units += count * UNITS * nodes.bit_count()
        for left, node, _ in self.shared:
            if self.usable(node, allowed):
                units += left
        return units

    def most_free(self, without: int = 0) -> int:
        """GPUs, on any one node but these."""
        count, with_free = self.largest, self.with_free
        if self.free_gpus < count:
            count = self.free_gpus
        while count and not ((nodes := with_free[count]) and nodes & without != nodes):
            count -= 1
        return count

    def usable(self, node: int, allowed: int) -> bool:
        return bool(allowed & self.bit[node]) and not self.outages[node]

    def take(self, places: Places, units: int, load: Load | None = None) -> None:
        if self.hosts:
            self._load(self.hosts, places, units, load, -1)
        if units >= UNITS:
            self._flip(places)
        elif units:
            self._share(*places[0], -units)

    def give_back(self, places: Places, units: int, load: Load | None = None) -> None:
        if self.hosts:
            self._load(self.hosts, places, units, load, 1)
        if units >= UNITS:
            self._flip(places)
        elif units:
            self._share(*places[0], units)

    def is_free(self, places: Places, units: int, load: Load | None) -> bool:
        if load and self.hosts and not self.hosts.with_room(self.bit[places[0][0]], load):
            return False
        if units < UNITS and places[0] in self._units_left:
            return self._units_left[places[0]] >= units
        return all(self.free[node] & gpus == gpus for node, gpus in places)

    @staticmethod
    def _load(hosts: Hosts, places: Places, units: int, load: Load | None, sign: int) -> None:
        for node, gpus in places:
            hosts.change(node, load, gpus.bit_count() * min(units, UNITS), sign)

    def change_outages(self, node: int, change: int) -> None:
        was_down = self.outages[node] > 0
        self.outages[node] += change
        if was_down != (self.outages[node] > 0):
            count = self.free[node].bit_count()
            self.with_free[count] ^= self.bit[node]
            self.free_gpus += count if was_down else -count
            self.changed.add(node)

    def _flip(self, places: Places) -> None:
        """These GPUs go from free to held, or back."""
        free, with_free = self.free, self.with_free
        for node, gpus in places:
            before = free[node].bit_count()
            free[node] ^= gpus
            self.changed.add(node)
            if not self.outages[node]:
                after, bit = free[node].bit_count(), self.bit[node]
                with_free[before] ^= bit
                with_free[after] ^= bit
                self.free_gpus += after - before

    def _share(self, node: int, gpu: int, change: int) -> None:
        left = self._units_left.pop((node, gpu), UNITS)
        if 0 < left < UNITS:
            del self.shared[bisect_left(self.shared, (left, node, gpu))]
        left += change
        if left < UNITS:
            self._units_left[node, gpu] = left
            if left:
                insort(self.shared, (left, node, gpu))
        self._flip(((node, gpu if (left == UNITS) != bool(self.free[node] & gpu) else 0),))


class Shape(NamedTuple):
    """What a job needs. It runs within one of the sets of nodes in `choices`."""

    units: int
    choices: tuple[int, ...]
    node_count: int  # 1; more, split evenly; or 0: whole nodes and a remainder
    least_free: int = 0  # it cannot start unless some node has this many whole GPUs free
    load: Load | None = None  # on its one node


class Placer:
    """Chooses free GPUs for a shape, by the policy's rules of placement."""

    def __init__(self, fleet: Fleet, policy: Placement, seed: int) -> None:
        self._fleet, self._policy = fleet, policy
        self._random = random.Random(seed)
        racks = fleet.nodes_by("rack")
        self._racks = list(racks.values()) if policy.topology_aware and len(racks) > 1 else []

    def fits(self, shape: Shape) -> bool:
        """Whether `find` would succeed; quicker, and it draws no random number."""
        fleet, (units, choices, node_count, _, load) = self._fleet, shape
        if load and fleet.hosts:
            return fleet.hosts.with_room(self._able(units, choices[0]), load) > 0
        if units < UNITS:
            whole = self._fitting(min(units, 1), choices[0])
            return whole > 0 or any(self._shared(units, choices[0]))
        gpus = units // UNITS
        if gpus > fleet.free_gpus:
            return False
        if node_count == 1:
            return any(map(choices[0].__and__, fleet.with_free[gpus:]))
        return any(self._several(gpus, node_count, allowed) for allowed in choices)

    def find(self, shape: Shape, without: int = 0) -> Places | None:
        """GPUs for the shape on any nodes but `without`; None if it does not fit now."""
        units, choices, node_count, _, load = shape
        if load and (hosts := self._fleet.hosts):
            if not (able := hosts.with_room(self._able(units, choices[0] & ~without), load)):
                return None
            if self._policy.bin_pack and not self._policy.random:
                able = self._fleet.bit[hosts.fullest(able)]
            choices = (able,)
        if not units:
            node = self._one(0, choices[0] & ~without)
            return None if node is None else ((node, 0),)
        if units < UNITS:
            return self._fraction(units, choices[0] & ~without)
        gpus = units // UNITS
        if gpus > self._fleet.free_gpus:
            return None
        if node_count == 1:
            node = self._one(gpus, choices[0] & ~without if without else choices[0])
            return None if node is None else (self.gpus_on(node, gpus),)
        for choice in choices:
            allowed = choice & ~without if without else choice
            counts = self._several(gpus, node_count, allowed)
            if counts and self._racks:
                near = (self._several(gpus, node_count, n) for n in self._neighbourhoods(allowed))
                counts = next(filter(None, near), counts)
            if counts:
                return tuple([self.gpus_on(node, count) for node, count in counts])
        return None

    def _able(self, units: int, allowed: int) -> int:
        """The nodes that have these units free."""
        nodes = self._fitting(-(-units // UNITS), allowed)
        if 0 < units < UNITS:
            for node, _ in self._shared(units, allowed & ~nodes):
                nodes |= self._fleet.bit[node]
        return nodes

    def _fitting(self, gpus: int, allowed: int) -> int:
        nodes = 0
        for with_free in self._fleet.with_free[gpus:]:
            nodes |= with_free
        return nodes & allowed

    def _one(self, gpus: int, allowed: int) -> int | None:
        if self._policy.random:
            fitting = list(members(self._fitting(gpus, allowed)))
            return self._random.choice(fitting) if fitting else None
        sets = self._fleet.with_free[gpus:]
        for nodes in sets if self._policy.bin_pack else reversed(sets):
            if nodes and (nodes := nodes & allowed):
                return (nodes & -nodes).bit_length() - 1
        return None

    def ranked(self, gpus: int, allowed: int, tightest_first: bool) -> Iterable[int]:
        sets = self._fleet.with_free[gpus:]
        for nodes in sets if tightest_first else reversed(sets):
            if nodes := nodes & allowed:
                yield from members(nodes)

    def _several(self, gpus: int, node_count: int, allowed: int) -> list[tuple[int, int]] | None:
        """Each node, and how many of its GPUs."""
        fleet = self._fleet
        if node_count:
            each = gpus // node_count
            if self._fitting(each, allowed).bit_count() < node_count:
                return None
            ranked = self.ranked(each, allowed, self._policy.bin_pack)
            return [(node, each) for _, node in zip(range(node_count), ranked, strict=False)]
        empty = fleet.empty(allowed)
        if (empty.bit_count() + 1) * fleet.largest <= gpus:
            return None
        counts = []
        for size in fleet.sizes:
            for node in members(empty & fleet.of_size[size]):
                if gpus < size:
                    break
                counts.append((node, size))
                gpus -= size
                allowed ^= fleet.bit[node]
        if not gpus:
            return counts
        emptiest = next(iter(self.ranked(gpus, allowed, tightest_first=False)), None)
        return None if emptiest is None else [*counts, (emptiest, gpus)]

    def _neighbourhoods(self, allowed: int) -> Iterable[int]:
        """Sets of nodes to try in turn: single racks, fullest first, then ever more racks."""
        empty = self._fleet.empty(allowed)
        racks = sorted(self._racks, key=lambda rack: (rack & empty).bit_count())
        yield from (rack & allowed for rack in racks if rack & allowed)
        joined = racks.pop()
        for rack in reversed(racks[1:]):
            joined |= rack
            yield joined & allowed

    def _shared(self, units: int, allowed: int) -> Iterable[tuple[int, int]]:
        fleet = self._fleet
        for position in range(bisect_left(fleet.shared, (units,)), len(fleet.shared)):
            _, node, gpu = fleet.shared[position]
            if fleet.usable(node, allowed):
                yield node, gpu

    def _fraction(self, units: int, allowed: int) -> Places | None:
        shared = self._shared(units, allowed)
        if self._policy.random:
            # Any node that fits, and the tightest GPU on it.
            tightest = dict(reversed(list(shared)))
            nodes = sorted({*tightest, *members(self._fitting(1, allowed))})
            if not nodes:
                return None
            node = self._random.choice(nodes)
            return ((node, tightest[node]) if node in tightest else self.gpus_on(node, 1),)
        part = next(iter(shared), None)
        if part and self._policy.bin_pack:
            return (part,)
        if (whole := self._one(1, allowed)) is not None:
            return (self.gpus_on(whole, 1),)
        return (part,) if part else None

    def gpus_on(self, node: int, count: int) -> tuple[int, int]:
        free = rest = self._fleet.free[node]
        if count == free.bit_count():
            return node, free
        for _ in range(count):
            rest &= rest - 1
        return node, free ^ rest


class Shapes:
    """What each job's request becomes under a policy. Equal requests get the same object."""

    def __init__(self, fleet: Fleet, policy: Policy) -> None:
        self._fleet, self._policy = fleet, policy
        self._models, self._teams = fleet.nodes_by("model"), fleet.nodes_by("team")
        self._known: dict[tuple[object, ...], Shape] = {}
        self._vacant = Placer(Fleet(fleet.nodes), policy.placement_policy, 0)

    def of(self, job: Job, share_mode: ShareMode) -> Shape:
        gpus = job.gpus
        if share_mode != "exclusive" and gpus <= 1 and job.measured_share is not None:
            gpus = min(gpus, job.measured_share)
        team = None if self._policy.pooling else job.team
        load = (job.cpus or 0, job.memory_mib or 0) if self._fleet.hosts else None
        key = gpus, share_mode, team, job.model, job.node_count, load
        if key not in self._known:
            shape = self._make(_units(gpus, share_mode), job)
            self._known[key] = shape._replace(load=load) if shape.node_count == 1 else shape
        return self._known[key]

    def could_ever_fit(self, shape: Shape) -> bool:
        lasting = tuple(allowed & self._fleet.lasting for allowed in shape.choices)
        return self._vacant.fits(shape._replace(choices=lasting))

    def _make(self, units: int, job: Job) -> Shape:
        fleet = self._fleet
        allowed = (1 << len(fleet.nodes)) - 1
        if not self._policy.pooling:
            allowed &= self._teams.get(job.team, 0)
        if job.model is not None:
            allowed &= self._models.get(job.model, 0)
        sizes = [size for size in fleet.sizes if fleet.of_size[size] & allowed]
        if not sizes:
            return Shape(units, (0,), 1)
        gpus, node_count = -(-units // UNITS), job.node_count
        if node_count < 2 or gpus % node_count or gpus // node_count > sizes[0]:
            node_count = 1 if gpus <= sizes[0] else 0
        if self._policy.placement_policy.whole_node:
            each = gpus // node_count if node_count else sizes[0]
            size = min(size for size in sizes if size >= each)
            node_count = node_count or -(-gpus // size)
            units, allowed = node_count * size * UNITS, allowed & fleet.of_size[size]
        if node_count == 1:
            return Shape(units, (allowed,), 1, units // UNITS)
        of_one_model = (nodes & allowed for nodes in self._models.values())
        least_free = units // UNITS // node_count if node_count else sizes[-1]
        return Shape(units, tuple(filter(None, of_one_model)), node_count, least_free)


def _units(gpus: float, share_mode: ShareMode) -> int:
    if gpus >= 1 or not gpus or share_mode == "exclusive":
        return math.ceil(gpus - 1e-9) * UNITS
    units = max(math.floor(gpus * UNITS + 1e-6), 1)
    return next(size for size in _MIG_UNITS if size >= units) if share_mode == "mig" else units
