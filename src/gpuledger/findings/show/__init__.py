"""Findings for a terminal, a page and other programs."""

from gpuledger.findings.document import section

__all__ = ["section"]
