"""GPUs, models and the FLOPs of training them. Imports nothing heavy."""

from gpuledger.catalog.gpus import PRECISIONS, Catalog, Gpu, mig_gpus, mig_share

__all__ = ["PRECISIONS", "Catalog", "Gpu", "mig_gpus", "mig_share"]
