import pytest


@pytest.fixture
def staged(snaffle, tmp_path_factory):
    """Staging snaffle for the sandbox takes seconds, so the tests share one cache."""
    snaffle.env["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp() / "evolve-cache")
