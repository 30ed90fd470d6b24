import os

import pytest
from hypothesis import HealthCheck, Phase, settings

from gradloom import nd

common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
common["phases"] = [Phase.explicit, Phase.generate, Phase.shrink]
settings.register_profile("quick", max_examples=15, derandomize=True, **common)
settings.register_profile("long", max_examples=300, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def no_failure_goes_unseen():
    yield
    nd.waitall()
