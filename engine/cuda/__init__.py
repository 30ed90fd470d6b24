"""The CUDA back end. Only ``hardware``, ``compiler`` and ``span`` import CUDA packages, once a real GPU is used."""
