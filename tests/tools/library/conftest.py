import pytest


@pytest.fixture
def write(host):
    """Writes a file by its path from the workspace, or from `~`."""

    def write(name, text):
        path = host.resolve(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write
