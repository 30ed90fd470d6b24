"""The numbers that generated code and the heap agree on. A buffer's flags include ``syntax.Keeps``."""

ZEROED, HOLDS_BUFFERS = 4, 8
EMPTY_OFFSET = 16  # of the buffer that stands for none, in a heap
