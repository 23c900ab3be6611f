"""Training logs: each job's time split, and `logged` evidence of its FLOPs."""

from gpuledger.ledger.training.runs import (
    PHASES,
    Span,
    TrainingRun,
    TrainingTotals,
    training_runs,
    training_totals,
)

__all__ = ["PHASES", "Span", "TrainingRun", "TrainingTotals", "training_runs", "training_totals"]
