"""A listing of files is untrusted, and reaches nothing outside its place."""

import os
import tempfile
import types
import unittest

from cellar_guest.snapshot import places
from cellar_guest.snapshot.unpacking import Unpacker

EMPTY = [0, 0, []]


def entry(depth, name, kind, detail=None):
    return [depth, name, kind, 0o777, 0, 0, detail]


class UnpackingTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.inside, self.outside = f"{folder.name}/inside", f"{folder.name}/outside"
        os.mkdir(self.outside, 0o700)
        os.close(os.open(f"{self.outside}/kept", os.O_CREAT, 0o600))

    def unpack(self, *entries):
        Unpacker(None).unpack(places.Place(types.SimpleNamespace(mounts=[]), self.inside), list(entries))

    def test_a_sound_listing_is_made(self):
        self.unpack(entry(0, "a", "d"), entry(1, "b", "f", EMPTY), entry(0, "c", "h", "a/b"))
        self.assertEqual(os.stat(f"{self.inside}/c").st_nlink, 2)

    def test_nothing_outside_is_touched(self):
        link, kept = entry(0, "a", "l", self.outside), f"{self.outside}/kept"
        before = os.stat(self.outside), os.stat(kept)
        for entries in (
            [entry(0, "../outside/new", "f", EMPTY)],
            [entry(0, "..", "d"), entry(1, "outside", "d"), entry(2, "new", "f", EMPTY)],
            [link, entry(1, "new", "f", EMPTY)],
            [link, entry(0, "a", "d"), entry(1, "new", "f", EMPTY)],
            [entry(0, "a", "l", kept), entry(0, "a", "f", EMPTY)],
            [link, entry(0, "b", "h", "a/kept")],
            [entry(0, "b", "h", kept)],
            [entry(0, "b", "h", "../outside/kept")],
        ):
            with self.subTest(entries), self.assertRaises((ValueError, OSError)):
                self.unpack(*entries)
        self.assertEqual((os.stat(self.outside), os.stat(kept)), before)

    def test_only_packages_for_any_python_stay_under_another(self):
        for name, tag in (("plain", "py3-none-any"), ("compiled", "cp310-cp310-linux_x86_64")):
            files = {f"{name}/__init__.py": "", f"{name}-1.dist-info/WHEEL": f"Tag: {tag}\n"}
            files[f"{name}-1.dist-info/RECORD"] = "\n".join([*files, f"{name}-1.dist-info/RECORD", "../outside/kept"])
            for path, text in files.items():
                os.makedirs(os.path.dirname(f"{self.inside}/{path}"), exist_ok=True)
                with open(f"{self.inside}/{path}", "w") as file:
                    file.write(text)
        dropped = places.drop_compiled_packages(os.path.realpath(self.inside), "3.10")
        self.assertEqual(dropped, ["the installed package compiled-1, which was built for Python 3.10"])
        self.assertEqual(sorted(os.listdir(self.inside)), ["plain", "plain-1.dist-info"])
        self.assertEqual(os.listdir(self.outside), ["kept"])
