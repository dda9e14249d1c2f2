import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["MPLBACKEND"] = "Agg"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of reference data sets, which are not part of the repository."""
    folder = os.environ.get("BAYESIRL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set BAYESIRL_TEST_DATA to the folder of reference data sets")
    return Path(folder)
