import os
from pathlib import Path

import pytest
from chromium import browser as browser
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# A test is slow if it has the marker, uses one of these fixtures, or its name starts with one of these paths.
SLOW_FIXTURES = {"browser", "grid", "study"}
SLOW_PATHS = (
    "tests/study/",
    "tests/reporting/",
    "tests/description/test_describe.py",
    "tests/explanations/test_against_dig.py",
    "tests/explanations/test_explain.py::test_workers_",
    "tests/test_new_data.py",
    "tests/test_prediction.py::test_worker_processes_",
    "tests/training/test_cuda.py",
    "tests/training/test_training.py::test_quick_on_real_",
    "tests/training/test_training.py::test_z_and_channels_",
)
QUICK_PATHS = ("tests/study/test_spaces.py", "tests/study/test_resources.py")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        in_slow_path = item.nodeid.startswith(SLOW_PATHS) and not item.nodeid.startswith(QUICK_PATHS)
        if in_slow_path or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def real_data():
    """The folder with origami/, cells/ and formats/, which may not be redistributed."""
    if not os.environ.get("CLUSTERNET_DATA"):
        pytest.skip("set CLUSTERNET_DATA to run the tests on real data")
    return Path(os.environ["CLUSTERNET_DATA"]).resolve()
