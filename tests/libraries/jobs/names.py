"""Every name of MXNet's that the libraries' source mentions, and whether it is there."""

import ast
import importlib
import importlib.util
from pathlib import Path

import numpy as np
from common import job

LIBRARIES = ("d2l", "gluoncv", "gluonnlp", "gluonts")


def imported_names(tree):
    """The full name of what each local one stands for. In ``hybrid_forward``, ``F`` is a namespace."""
    names = {"F": "mxnet.nd"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {x.asname or "mxnet": x.name if x.asname else "mxnet" for x in node.names if x.name[:5] == "mxnet"}
        elif isinstance(node, ast.ImportFrom) and not node.level and node.module.partition(".")[0] == "mxnet":
            names |= {x.asname or x.name: f"{node.module}.{x.name}" for x in node.names if x.name != "*"}
    return names


def names_in(source):
    tree = ast.parse(source)
    imported = imported_names(tree)
    yield from imported.values()
    for node in ast.walk(tree):
        first, _, rest = ast.unparse(node).partition(".") if isinstance(node, ast.Attribute) else ("", "", "")
        if first in imported and rest.replace(".", "").isidentifier():
            yield f"{imported[first]}.{rest}"
            if first == "F":
                yield f"mxnet.sym.{rest}"


def exists(name):
    """A stand-in for an absent part does not count."""
    parts, found = name.split("."), importlib.import_module("mxnet")
    for i, part in enumerate(parts[1:], 2):
        try:
            found = getattr(found, part) if hasattr(found, part) else importlib.import_module(".".join(parts[:i]))
        except ImportError:
            return False
        if type(found).__name__ == "StandIn":
            return False
    return True


@job
def names():
    files = [path for name in LIBRARIES for path in Path(importlib.util.find_spec(name).origin).parent.rglob("*.py")]
    sources = [
        text
        for path in files
        if "torch" not in str(path) and "nursery" not in str(path)
        if "mxnet" in (text := path.read_text("utf-8")) or "hybrid_forward" in text
    ]
    return {"names": np.array(sorted(filter(exists, {name for text in sources for name in names_in(text)})))}
