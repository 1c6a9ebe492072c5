import pytest


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Tests neither read nor fill the user's caches."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TTSOLVE_CACHE_DIR", str(tmp_path_factory.mktemp("ttsolve-cache")))
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton-cache")))
        yield
