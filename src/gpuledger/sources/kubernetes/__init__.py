"""Pods and nodes of Kubernetes."""
