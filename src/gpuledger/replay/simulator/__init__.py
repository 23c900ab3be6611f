"""A discrete-event scheduler. It knows nothing of files or the store; times are seconds."""

from gpuledger.replay.simulator.loop import simulate
from gpuledger.replay.simulator.model import (
    CAUSES,
    Job,
    Node,
    NodeChange,
    Outcome,
    QuotaChange,
    Run,
)

__all__ = ["CAUSES", "Job", "Node", "NodeChange", "Outcome", "QuotaChange", "Run", "simulate"]
