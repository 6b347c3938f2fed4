import sys

import pytest

from support import run


@pytest.fixture(scope="session")
def our_wheel(source_tree, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheelhouse")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=source_tree)
    return next(folder.glob("*.whl"))
