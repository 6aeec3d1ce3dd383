"""An image that one version of the guest has saved, under the supervisor of another."""

import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import unittest

import cellar_guest
from cellar_guest import imaging

BEGIN = """
import json, sys
from rig import RigTest, Store
test = RigTest()
test.setUp()
test.store, test.context.layer = Store(sys.argv[1]), sys.argv[1]
test.context.roots, test.context.workspace = {".": sys.argv[1]}, sys.argv[1]
"""
SAVE = """
kernel = test.new_kernel()
test.run_ok(kernel, "numbers = iter(range(9)); next(numbers);")
json.dump(test.save(kernel), open(f"{sys.argv[1]}/image", "w"))
"""
RESTORE = """
kernel = test.restore(json.load(open(f"{sys.argv[1]}/image")))
kernel = test.restore(test.save(kernel))
test.crash(kernel)
look = "import cellar_guest.kernel.queries as a, IPython as b; print(hasattr(a, 'LATER'), hasattr(b, 'LATER'))"
print(test.run_ok(kernel, "import cellar_guest.immortal; print(next(numbers))"))
print(test.run_ok(kernel, look), test.run_ok(test.new_kernel(), look))
"""


@unittest.skipIf(imaging.obstacle(), imaging.obstacle())
class UpgradeTest(unittest.TestCase):
    def test_a_kernel_goes_on_with_the_code_that_it_was_saved_with(self):
        temporary = tempfile.TemporaryDirectory()
        self.addCleanup(temporary.cleanup)
        folder = os.path.realpath(temporary.name)
        guest = pathlib.Path(shutil.copytree(cellar_guest.__path__[0], f"{folder}/cellar_guest"))
        shutil.copy(f"{os.path.dirname(__file__)}/rig.py", folder)

        def run(code):
            code = f"import sys; sys.path.insert(0, {folder!r})" + BEGIN + code
            # Without site-packages, IPython is our stand-in.
            command = [sys.executable, "-B", "-S", "-c", code + "test.doCleanups()", folder]
            return subprocess.check_output(command, text=True, cwd=folder).split()

        run(SAVE)
        for file in guest.rglob("*.py"):
            file.write_text(file.read_text() + "\nLATER = True\n")
        (guest / "immortal.py").unlink()
        self.assertEqual(run(RESTORE), ["1", "False", "False", "True", "True"])
