"""Builds the client with pip, and installs it outside the checkout. Only one test links the binary."""

import os
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from support import PROJECT

JOB = """
from cellar import Sandbox

with Sandbox(flags=["--preload", "json"]) as s:
    s.write_file("n.txt", "6")
    s.run_code("n = int(open('n.txt').read())")
    print(s.run_code("n * 7").text, "my venv" in s.run_code("import httpx; httpx.__file__").text)
"""
FIND = "from cellar import _binary; print(_binary.find())"
OFFLINE = ["--no-index", "--find-links", Path(sys.prefix, "wheels")]
BARE = {"PATH": "/nonexistent"}  # no Go, no cellar and no python3


def run(*command, cwd="/", succeeds=True, **variables):
    ours = ("CELLAR_BIN", "CELLAR_PYTHON", "CELLAR_CLIENT_ONLY", "PYTHONPATH", "GOOS", "GOARCH")
    env = {name: value for name, value in os.environ.items() if name not in ours} | variables
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=1200)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout.strip() if succeeds else done.stderr


def pip(python, *arguments, **variables):
    run(sys.executable, "-m", "pip", "--python", python, *arguments, *OFFLINE, **variables)


def build(target, folder, project=PROJECT, **settings):
    return run(sys.executable, "-m", "hatchling", "build", "-t", target, "-d", folder, cwd=project, **settings)


def new_python(folder, **settings):
    venv.create(folder, symlinks=True, **settings)
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, PROJECT, *OFFLINE)
    return next(folder.glob("*.whl"))


@pytest.fixture
def stub_go(tmp_path):
    """A Go that writes its target where the binary belongs, as a real cross-build takes minutes."""
    go = tmp_path / "stub" / "go"
    go.parent.mkdir()
    go.write_text('#!/bin/sh\nif [ "$1" = run ]; then echo >"$3"; else echo "$GOOS/$GOARCH $PWD" >"$5"; fi\n')
    go.chmod(0o755)
    return {"PATH": str(go.parent)}


def read_script(wheel, name):
    with zipfile.ZipFile(wheel) as archive:
        [path] = [path for path in archive.namelist() if path.endswith(f".data/scripts/{name}")]
        return archive.read(path).decode().strip()


def test_one_install_does_the_job_without_go(wheel, tmp_path):
    python = new_python(tmp_path / "my venv")
    pip(python, "install", "--no-compile", wheel, **BARE)
    assert run(python, "-c", JOB, **BARE) == "42 True"
    assert run(python, "-m", "cellar", "run", "-c", "6 * 7", **BARE) == "42"
    assert "ZeroDivisionError" in run(python, "-m", "cellar", "run", "-c", "1 / 0", succeeds=False, **BARE)
    assert run(python.with_name("cellar"), "version").startswith(f"cellar v{wheel.name.split('-')[1]} ")


def test_the_wheel_has_the_licences(wheel):
    with zipfile.ZipFile(wheel) as archive:
        files = {Path(path).name: path for path in archive.namelist()}
        assert archive.read(files["LICENSE"]) == (PROJECT.parent.parent / "LICENSE").read_bytes()
        assert b"github.com/spf13/cobra" in archive.read(files["THIRD_PARTY_NOTICES"])
        assert "py.typed" in files


@pytest.mark.parametrize("kind", ["user", "target"])
def test_the_binary_of_the_same_install_comes_before_any_other(kind, stub_go, tmp_path):
    build("wheel", tmp_path, **stub_go)
    python, home = new_python(tmp_path / "venv", system_site_packages=True), tmp_path / "deep" / "home"
    decoy = tmp_path / "bin" / "cellar"  # on PATH, and where pip's record of a --target install points
    decoy.parent.mkdir()
    decoy.touch(0o755)
    variables = {"PATH": str(decoy.parent), "PYTHONUSERBASE" if kind == "user" else "PYTHONPATH": str(home)}
    where = ["--user"] if kind == "user" else ["--target", home]
    pip(python, "install", "--no-compile", "--ignore-installed", *where, *tmp_path.glob("*.whl"), **variables)
    assert run(python, "-c", FIND, **variables) == str(home / "bin" / "cellar")
    assert run(python, "-c", FIND, **variables, CELLAR_BIN="/chosen") == "/chosen"
    (home / "bin" / "cellar").unlink()
    assert run(python, "-c", FIND, **variables) == str(decoy)
    assert "no cellar binary" in run(python, "-m", "cellar", succeeds=False, **variables | BARE)


def test_without_go_the_error_names_the_fixes(tmp_path):
    error = build("wheel", tmp_path, succeeds=False, **BARE)
    assert "install Go" in error and "CELLAR_CLIENT_ONLY=1" in error and "Traceback" not in error
    build("wheel", tmp_path, **BARE, CELLAR_CLIENT_ONLY="1")
    [wheel] = tmp_path.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "cellar/__init__.py" in archive.namelist()
        assert not [path for path in archive.namelist() if "/scripts/" in path]


def test_goos_and_goarch_choose_the_platform(stub_go, tmp_path):
    build("wheel", tmp_path, **stub_go, GOOS="windows", GOARCH="arm64")
    [wheel] = tmp_path.glob("*-py3-none-win_arm64.whl")
    assert read_script(wheel, "cellar.exe").startswith("windows/arm64 ")
    assert "linux/amd64" in build("wheel", tmp_path, succeeds=False, **stub_go, GOOS="plan9")


def test_the_sdist_has_all_that_the_binary_is_built_from(stub_go, tmp_path):
    build("sdist", tmp_path)
    [sdist] = tmp_path.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    project = tmp_path / sdist.name.removesuffix(".tar.gz")
    listing = ["go", "list", "-deps", "-f", "{{.ImportPath}} {{.GoFiles}} {{.EmbedFiles}}"]
    listing += ["./cmd/cellar", "./internal/release/notices"]
    assert run(*listing, cwd=project / "go") == run(*listing, cwd=PROJECT.parent.parent)
    build("wheel", tmp_path, project, **stub_go)
    assert read_script(next(tmp_path.glob("*.whl")), "cellar").endswith(f" {project / 'go'}")
