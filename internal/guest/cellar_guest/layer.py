"""The package layer: a small virtual environment, writable in each sandbox, over the shared packages.

pip installs into it, and never tries to remove what lies outside it.
"""

import os
import sys

_PIP = """#!{python}
import runpy
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
# git refuses to commit without an identity. Any other setting of one comes later, and so wins.
_GIT_CONFIG = """[user]
name = user
email = user@sandbox.invalid
[safe]
directory = *
[include]
path = /etc/gitconfig
"""


def site_packages(layer: str) -> str:
    threading = "t" if "t" in sys.abiflags else ""
    return f"{layer}/lib/python{sys.version_info[0]}.{sys.version_info[1]}{threading}/site-packages"


def create(folder: str, seen_at: str, executable: str, site_dirs: list[str], plain_paths: list[str]) -> None:
    """Fills the folder, which its users will see at another path if a mount moves it."""
    site = site_packages(folder)
    os.makedirs(site)
    os.mkdir(f"{folder}/bin")
    os.symlink("lib", f"{folder}/lib64")
    config = f"home = {os.path.dirname(executable)}\ninclude-system-site-packages = false\n"
    _write(f"{folder}/pyvenv.cfg", config, 0o644)
    _write(f"{folder}/gitconfig", _GIT_CONFIG, 0o644)
    lines = [f"import site; site.addsitedir({path!a})" for path in site_dirs]
    lines += [f"import sys; sys.path.append({path!a})" for path in plain_paths]
    _write(f"{site}/cellar.pth", "\n".join(lines) + "\n", 0o644)
    for name in ("python", "python3", f"python3.{sys.version_info[1]}"):
        os.symlink(executable, f"{folder}/bin/{name}")
    _write(f"{folder}/bin/pip", _PIP.format(python=f"{seen_at}/bin/python"), 0o755)
    os.symlink("pip", f"{folder}/bin/pip3")


def command(layer: str, module: str, *arguments: str) -> list[str]:
    """Returns the command line that runs main() of one of our modules on the layer's interpreter."""
    # The working directory comes off the path, so that no file in it stands in for a module.
    code = f"import sys; del sys.path[0]; from cellar_guest.{module} import main; main()"
    return [f"{layer}/bin/python", "-c", code, *arguments]


def _write(path: str, text: str, mode: int) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        os.write(fd, os.fsencode(text))
    finally:
        os.close(fd)
