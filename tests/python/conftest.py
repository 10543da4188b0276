import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import ug_tune

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(ug_tune.__file__).parents[2]


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session", autouse=True)
def daemon():
    """Each file has a daemon and a cache of its own."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("UG_TUNE_HOME", folder)
        patch.setenv("UG_TUNE_NOISE_LIMIT", "1")  # Tests run side by side.
        patch.delenv("UG_TUNE_SERVER", raising=False)
        patch.setenv("PATH", f"{BUILD}/bin:{Path(sys.executable).parent}", prepend=os.pathsep)
        yield
        run("ug-tune", "stop")
