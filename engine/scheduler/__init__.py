"""The scheduler and the storage pool, in Numba. These modules are imported only to compile them."""
