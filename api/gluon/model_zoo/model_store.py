"""Finds trained weights in a local folder, by default ``~/.mxnet/models``. Nothing is downloaded."""

import glob
import os
from pathlib import Path

from gradloom import base
from gradloom._support.files.errors import Missing
from gradloom.engine.errors import BadValue
from gradloom.gluon.utils import check_sha1

HASHES: dict[str, str] = {}  # the SHA-1 digests of the models that a library has registered


def short_hash(name: str) -> str:
    """The part of a registered model's digest that is in its file's name."""
    if name not in HASHES:
        raise BadValue(f"no digest is registered for the model {name!r}", "short_hash")
    return HASHES[name][:8]


def get_model_file(name: str, root: str | os.PathLike[str] | None = None) -> str:
    """The path of NAME.params, or of NAME-HASH.params as MXNet leaves it. A registered digest is checked."""
    folder = Path(Path(base.data_dir(), "models") if root is None else root).expanduser()
    digits = short_hash(name) if name in HASHES else "[0-9a-f]" * 8
    found = [
        path
        for pattern in (glob.escape(name), f"{glob.escape(name)}-{digits}")
        for path in folder.glob(f"{pattern}.params")
    ]
    if not found:
        raise Missing(
            f"there is no {name}.params or {name}-HASH.params. gradloom downloads nothing: put it there", str(folder)
        )
    if len(found) > 1:
        raise BadValue(f"{' and '.join(path.name for path in found)} could each be {name}; remove one", str(folder))
    if name in HASHES and found[0].stem != name and not check_sha1(found[0], HASHES[name]):
        raise BadValue("the file is damaged, since it does not have its registered digest", str(found[0]))
    return str(found[0])
