"""Comparisons with the real MXNet. They are collected only when MXNET_PYTHON names a Python that has it."""

import os

import pytest

from .peer import Peer

PYTHON = os.environ.get("MXNET_PYTHON")
collect_ignore_glob = [] if PYTHON else ["test_*.py"]


@pytest.fixture(scope="session")
def mxnet():
    peer = Peer(PYTHON)
    assert peer.run("result = mx.__version__").startswith("1.9.")
    yield peer
    peer.close()
