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
    # After a refusal the SDK leaves a timer running, for which Node would wait a minute.
    command = ["node", "--test", "--test-force-exit", "--test-reporter=tap", script]
    run = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert run.returncode == 0 and "what is not offered says so" in run.stdout, run.stdout + run.stderr
