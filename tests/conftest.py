import importlib
import os

import pytest
from hypothesis import HealthCheck, Phase, settings

from gradloom import Context, nd

common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
common["phases"] = [Phase.explicit, Phase.generate, Phase.shrink]
settings.register_profile("quick", max_examples=15, derandomize=True, **common)
settings.register_profile("long", max_examples=300, **common)
settings.register_profile("gpu", max_examples=4, derandomize=True, **common | {"phases": common["phases"][:2]})

# With these, inputs of a few elements take the paths of large ones.
SMALL_THRESHOLDS = {
    "engine.launch": {"INLINE_COST": 0, "CHUNK_COST": 1e-3},
    "ops.codegen.loops": {"_BULK_ELEMENTS": 4, "_BULK_RUN": 2},
    "ops.families.reducing": {"_ROW_SEGMENT": 4, "_COLUMN_SEGMENT": 2, "_COLUMN_BLOCK": 3},
    "ops.indexing.long_sums": {"_MOST_NARROW_TERMS": 2},
    "ops.math.statistics": {"_COLUMNS": 2},
    "autograd.recipe": {"FIRST_WAIT": 1},
    "graph.bundle": {"_FEWEST": 2},
}

collect_ignore = ["cuda", "interop"]  # unless they are named


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "gpu"], default="cpu", help="the default context of every test")
    parser.addoption("--small-chunks", action="store_true", help="queue and split the smallest work")


def pytest_configure(config):
    usual = "gpu" if config.getoption("device") == "gpu" else "quick"
    settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", usual))
    for module, thresholds in SMALL_THRESHOLDS.items() if config.getoption("small_chunks") else ():
        members = vars(importlib.import_module(f"gradloom.{module}"))
        assert thresholds.keys() <= members.keys()
        members.update(thresholds)


@pytest.fixture(autouse=True)
def no_failure_goes_unseen(request):
    with Context(request.config.getoption("device")):
        yield
    nd.waitall()
