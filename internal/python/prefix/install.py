"""A cell that installs wheels under a prefix. The host appends the call."""

import html
import importlib.machinery
import importlib.util
import os
import re
import subprocess
import sys
import urllib.parse
import urllib.request


def fetch_pip() -> str:
    """Downloads the latest release of pip, for an image that has none."""
    listing = os.environ["PIP_INDEX_URL"].rstrip("/") + "/pip/"
    with urllib.request.urlopen(urllib.request.Request(listing, headers={"Accept": "text/html"})) as page:
        links = re.findall(r'href="([^"]*pip-([\d.]+)-py3-none-any\.whl[^"]*)"', page.read().decode())
    link, version = max(links, key=lambda found: [int(part) for part in found[1].split(".")])
    return urllib.request.urlretrieve(urllib.parse.urljoin(listing, html.unescape(link)), f"/tmp/pip-{version}.whl")[0]


def install(prefix: str, requirements: list[str], ipython: str) -> None:
    if not requirements and importlib.machinery.PathFinder.find_spec("IPython"):  # which skips the kernel's stand-in
        return
    os.umask(0o022)
    os.makedirs(f"{prefix}/lib", exist_ok=True)
    if not os.path.lexists(f"{prefix}/lib64"):
        os.symlink("lib", f"{prefix}/lib64")
    pip = ["-m", "pip"] if importlib.util.find_spec("pip") else [f"{fetch_pip()}/pip"]
    options = ["--prefix", prefix, "--only-binary", ":all:", "--no-warn-script-location", "--no-color"]
    command = [sys.executable, *pip, "install", *options, "--", *requirements]
    env = {**os.environ, "PIP_RETRIES": "2"}
    if not subprocess.call([*command, ipython], env=env):
        return
    if not requirements:  # the image is kept all the same, so that later starts need no network
        print("Left out IPython, which most magics need")
        return
    print("Trying again without IPython, which most magics need")
    if subprocess.call(command, env=env):
        raise SystemExit(1)
