"""Readers of GPU telemetry, and of the other metrics that Prometheus keeps."""
