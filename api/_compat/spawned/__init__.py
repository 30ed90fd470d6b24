"""Carries the alias for ``mxnet`` into the processes that ``multiprocessing`` spawns."""
