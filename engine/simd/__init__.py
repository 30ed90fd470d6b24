"""Vector registers for CPU kernels: their operations, math functions, and the tiles of the matrix product."""
