"""Devices."""

from gradloom.engine.cuda.discovery import num_gpus
from gradloom.engine.devices import Context, cpu, cpu_pinned, current_context, gpu, gpu_memory_info

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "gpu_memory_info", "num_gpus"]
