"""Alerts, which `collect` fires after each round."""

from gpuledger.notify.alerts.fire import fire_alerts

__all__ = ["fire_alerts"]
