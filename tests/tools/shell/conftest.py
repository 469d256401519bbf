import pytest
from tools.shell.driving import driving


@pytest.fixture
def sh(workspace):
    with driving(workspace) as driver:
        yield driver
