"""What the zoo says to a request for trained weights."""

from gradloom.engine.errors import Unsupported


def refuse_pretrained(pretrained: bool) -> None:
    """Raise if trained weights are asked for."""
    if pretrained:
        raise Unsupported("gradloom downloads no weights. Make the network, then call load_parameters on MXNet's file")
