"""gpuledger.yaml."""

from gpuledger.config.root import Config
from gpuledger.config.rules import Match, Rule
from gpuledger.config.settings import load_config

__all__ = ["Config", "Match", "Rule", "load_config"]
