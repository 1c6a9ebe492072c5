from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--reference-data",
        type=Path,
        help="folder with corpus/, triton-tests/, axis-cases/ and minimalloc/",
    )


@pytest.fixture(scope="session")
def reference_data(request):
    folder = request.config.getoption("--reference-data")
    if folder is None:
        pytest.skip("needs --reference-data")
    return folder
