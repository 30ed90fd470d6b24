import os

import pytest
from hypothesis import HealthCheck, Phase, settings

from gradloom import Context, nd

common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
common["phases"] = [Phase.explicit, Phase.generate, Phase.shrink]
settings.register_profile("quick", max_examples=15, derandomize=True, **common)
settings.register_profile("long", max_examples=300, **common)
settings.register_profile("gpu", max_examples=4, derandomize=True, **common | {"phases": common["phases"][:2]})

collect_ignore = ["cuda"]  # unless it is named


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "gpu"], default="cpu", help="the default context of every test")


def pytest_configure(config):
    usual = "gpu" if config.getoption("device") == "gpu" else "quick"
    settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", usual))


@pytest.fixture(autouse=True)
def no_failure_goes_unseen(request):
    with Context(request.config.getoption("device")):
        yield
    nd.waitall()
