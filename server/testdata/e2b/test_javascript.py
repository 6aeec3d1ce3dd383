import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import PATIENCE


def test_the_javascript_sdk():
    installed = Path(os.environ["NODE_SDK"])
    if not shutil.which("node") or not (installed / "ready").exists():
        (pytest.fail if os.environ.get("CELLAR_TEST_STRICT") else pytest.skip)("this needs Node and npm")
    # Node looks for packages beside the file.
    script = shutil.copy(Path(__file__).with_name("sdk.test.js"), installed)
    run = subprocess.run(["node", "--test-reporter=tap", script], capture_output=True, text=True, timeout=2 * PATIENCE)
    assert run.returncode == 0 and "\nok 1 " in run.stdout, run.stdout + run.stderr
