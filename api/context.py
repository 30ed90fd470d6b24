"""Devices."""

from gradloom.engine.devices import Context, cpu, current_context, gpu

__all__ = ["Context", "cpu", "current_context", "gpu"]
