import pytest

from tests.test_docs import WITH_PEERS, run_page


@pytest.mark.parametrize("page", WITH_PEERS, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    run_page(page, tmp_path)
