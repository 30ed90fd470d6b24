"""How kernels compare elements when they search and sort."""


def beats(x: float, best: float, largest: bool) -> bool:
    """NaN beats every number."""
    return (not (x <= best if largest else x >= best)) & (best == best)


def precedes(x: float, y: float, ascending: bool) -> bool:
    """NaN is larger than every number."""
    return beats(y, x, True) if ascending else beats(x, y, True)
