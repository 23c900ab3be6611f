"""Pods and nodes of Kubernetes."""

from gpuledger.sources.formats import Format
from gpuledger.sources.kubernetes import files

FORMATS = (Format("kubernetes", files.recognises, files.read),)
