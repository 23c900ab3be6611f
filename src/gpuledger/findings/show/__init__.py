"""Findings for a terminal, a page and other programs."""

from gpuledger.findings.show.parts import section

__all__ = ["section"]
