"""The base that gives symbols the operators which arrays have as methods. ``_methods.pyi`` lists them."""


class OperatorMethods:
    """``namespaces.install_methods`` fills it."""

    __slots__ = ()
