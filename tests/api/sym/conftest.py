import pytest

from gradloom.name import NameManager


@pytest.fixture(autouse=True)
def names_start_at_zero():
    with NameManager():
        yield
