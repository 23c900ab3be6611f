"""Tells a scheduler's resource that looks like a GPU, so that it is never taken for none."""

import re
from collections.abc import Collection
from functools import cache, lru_cache

from gpuledger.catalog import Catalog

# Sites and plugins also name a resource after the model: nvidia.com/a100, nvidia.com/TU104GL.
_LIKE_A_GPU = re.compile(
    r"gpu|cuda|_mig_|^(nvidia|amd)_com_([a-z]{1,3}[0-9]|tesla|rtx|grid|nvidia|geforce|radeon)"
    r"|gaudi|ascend|directx|neuron|accelerator|trainium|inferentia"
    r"|(^|_)v?(dcu|npu|mlu|tpu|xpu|hpu|gcu|ipu|ppu)(num|mem|cores?)?([0-9_]|$)"
    r"|(^|_)(tesla|quadro|geforce|radeon|instinct|(rtx|gtx|mi)_?[0-9]{3})"
)
_MOST_NAMED = 20
_NETWORK = re.compile(r"gpudirect|rdma|roce|sriov|mlx|_(ib|cx|bf|net|eth|vf|pf|nic)[0-9]")


@lru_cache(maxsize=4096)
def looks_like_a_gpu(resource: str) -> bool:
    """By a word for an accelerator, or the name of a model in the catalog."""
    name = re.sub(r"[^a-z0-9]", "_", resource.lower())
    if _NETWORK.search(name):
        return False
    return bool(_LIKE_A_GPU.search(name)) or not _families().isdisjoint(name.split("_"))


def described(resources: Collection[str]) -> str:
    """The resources, as a message names them."""
    named = ", ".join(sorted(resources)[:_MOST_NAMED])
    if (more := len(resources) - _MOST_NAMED) > 0:
        named += f" and {more:,} more"
    return f"{named}, which {'looks like a GPU' if len(resources) == 1 else 'look like GPUs'}"


@cache
def _families() -> frozenset[str]:
    return frozenset(re.sub(r"\W", "", gpu.family.lower()) for gpu in Catalog())
