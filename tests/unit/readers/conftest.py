from pathlib import Path

import pytest

from stepbench.readers.profiles import read_profile


@pytest.fixture
def read():
    """Reads text or bytes from a file whose name tells nothing."""

    def read(content, **options):
        Path("file").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_profile(Path("file"), **options)

    return read
