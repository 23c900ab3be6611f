"""gpuledger.yaml."""

from gpuledger.config.root import Config, load_config
from gpuledger.config.rules import Match, Rule
from gpuledger.config.section import Section
from gpuledger.config.yaml_file import load_yaml_model

__all__ = ["Config", "Match", "Rule", "Section", "load_config", "load_yaml_model"]
