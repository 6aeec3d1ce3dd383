"""Puts the cellar binary in the wheel, and its Go source in the sdist."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE_IN_SDIST = "go"

# The binary is static, so it needs only what Go itself does: any C library, or macOS 12.
PLATFORM_TAGS = {
    "linux/amd64": "manylinux2014_x86_64.manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
    "windows/amd64": "win_amd64",
    "windows/arm64": "win_arm64",
}

CLIENT_ONLY = "for a client that only talks to a running server, set CELLAR_CLIENT_ONLY=1"

LIST_FILES = (
    "{{range .GoFiles}}{{$.Dir}}/{{.}}\n{{end}}"
    "{{range .IgnoredGoFiles}}{{$.Dir}}/{{.}}\n{{end}}"
    "{{range .EmbedFiles}}{{$.Dir}}/{{.}}\n{{end}}"
)


class BinaryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if os.environ.get("CELLAR_CLIENT_ONLY", "").lower() not in ("", "0", "false"):
            return
        source = go_source(Path(self.root).resolve())
        if self.target_name == "wheel":
            self.add_binary(source, build_data)
        elif source.parent != Path(self.root).resolve():  # an unpacked sdist has it in place
            add_source(source, build_data)

    def add_binary(self, source: Path, build_data: dict[str, Any]) -> None:
        goos, goarch = target()
        self.scratch = tempfile.TemporaryDirectory(prefix="cellar-wheel-")  # lasts as long as the build
        binary = Path(self.scratch.name, "cellar.exe" if goos == "windows" else "cellar")
        notices = Path(self.scratch.name, "THIRD_PARTY_NOTICES")
        link = f"-ldflags=-s -w -X main.releaseVersion=v{self.metadata.version}"
        go(source, "build", "-buildvcs=false", link, "-o", str(binary), "./cmd/cellar", goos=goos, goarch=goarch)
        go(source, "run", "./internal/release/notices", str(notices), goos)
        build_data["shared_scripts"][str(binary)] = binary.name
        build_data["extra_metadata"][str(notices)] = notices.name
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + PLATFORM_TAGS[f"{goos}/{goarch}"]


def add_source(source: Path, build_data: dict[str, Any]) -> None:
    listed = go(source, "list", "-find", "-f", LIST_FILES, "./...", goos="linux", goarch="amd64")
    for file in [source / "go.mod", source / "go.sum", *map(Path, filter(None, listed.splitlines()))]:
        if not file.name.endswith("_test.go"):
            build_data["force_include"][str(file)] = f"{SOURCE_IN_SDIST}/{file.relative_to(source).as_posix()}"


def go_source(project: Path) -> Path:
    for folder in (project / SOURCE_IN_SDIST, project.parent.parent):
        if (folder / "go.mod").is_file() and (folder / "cmd" / "cellar").is_dir():
            return folder
    sys.exit(f"cellar: the binary's source is not with the client's: build in a whole clone, or {CLIENT_ONLY}")


def target() -> tuple[str, str]:
    """Defaults to this Python's platform, which under emulation is not Go's."""
    machine = sysconfig.get_platform().removeprefix("win-") if sys.platform == "win32" else platform.machine()
    goos = os.environ.get("GOOS") or {"win32": "windows"}.get(sys.platform, sys.platform)
    goarch = os.environ.get("GOARCH") or {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
    if f"{goos}/{goarch}" not in PLATFORM_TAGS:
        sys.exit(
            f"cellar: there is no binary for {goos}/{goarch}: "
            f"set GOOS and GOARCH to one of {', '.join(PLATFORM_TAGS)}, or {CLIENT_ONLY}"
        )
    return goos, goarch


def go(source: Path, *arguments: str, goos: str = "", goarch: str = "") -> str:
    program = shutil.which("go")
    if not program:
        sys.exit(
            "cellar: building the binary needs Go, which is not on PATH: install Go (https://go.dev/dl/), "
            f"install a wheel that was built elsewhere, or {CLIENT_ONLY}"
        )
    variables = {"CGO_ENABLED": "0", "GOWORK": "off", "GOOS": goos, "GOARCH": goarch, "PWD": str(source)}
    done = subprocess.run(
        [program, *arguments], cwd=source, env={**os.environ, **variables}, stdout=subprocess.PIPE, encoding="utf-8"
    )
    if done.returncode != 0:
        sys.exit(
            f"cellar: `go {arguments[0]}` failed, for the reason above: "
            f"check that Go is as new as go.mod asks and can fetch modules, or {CLIENT_ONLY}"
        )
    return done.stdout
