"""Runs each guide as its reader would, and follows the manual's links."""

import itertools
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE, PROJECT, free_port

ROOT = PROJECT.parent.parent
GUIDES = sorted(page.name for page in ROOT.glob("docs/guide-*.md"))
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# What the model does in each guide that has one. None is an answer.
MODELS = {
    "guide-analyst.md": [
        "import pandas as pd\nsales = pd.read_csv('sales.csv')\n"
        "revenue = (sales.units * sales.unit_price).groupby(sales.region).sum()\nrevenue.idxmax()",
        None,
        "revenue.plot.bar();",
    ],
    "guide-coding.md": [("run_shell", {"command": r"sed -i 's/\[1:\]//' shop/prices.py"})],
}
STAND_IN = """
import langchain.chat_models
from scripted import Script
from scripted.for_langchain import ScriptedModel
langchain.chat_models.init_chat_model = lambda name: ScriptedModel(script=Script(*{steps!r}))
"""


def script_of(blocks, prelude):
    """Joins the blocks into one shell script, in which neighbouring Python blocks are one program."""
    lines = ["trap 'jobs -p | xargs -r kill; wait' EXIT"]
    runnable = [block for block in blocks if block[0] != "text"]
    for language, group in itertools.groupby(runnable, key=lambda block: block[0]):
        code = "".join(code for _, code in group)
        assert language in ("sh", "python"), f"a guide has a block that cannot be run:\n{code}"
        lines.append(code if language == "sh" else shlex.join([sys.executable, "-c", prelude + code]))
    return "\n".join(lines)


@pytest.mark.parametrize("guide", sorted({*GUIDES, *MODELS}))
def test_a_guide_prints_what_it_says(guide, tmp_path):
    blocks = BLOCK.findall((ROOT / "docs" / guide).read_text().replace(":8700", f":{free_port()}"))
    prelude = STAND_IN.format(steps=MODELS[guide]) if guide in MODELS else ""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "cellar").symlink_to(os.environ["CELLAR_BIN"])
    env = {
        **os.environ,
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(str(PROJECT / folder) for folder in ("src", "examples", "tests/loopback")),
        "MODEL": "scripted",
        "CELLAR_PRELOAD": "json",  # a server starts sooner without pandas
        "CELLAR_CACHE_DIR": str(tmp_path / "cache"),
        "PIP_NO_INDEX": "1",  # the sandboxes' Python has the guides' packages
        "UV_OFFLINE": "1",
    }
    output = Path(tmp_path, "output")
    command = ["bash", "-e", "-o", "pipefail", "-c", script_of(blocks, prelude)]
    with output.open("w") as file:
        shell = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=file, start_new_session=True)
    try:
        assert shell.wait(3 * PATIENCE) == 0, output.read_text()
    finally:
        if shell.poll() is None:
            os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()
    promised = [text for language, text in blocks if language == "text"]
    assert promised
    for text in promised:
        assert text in output.read_text()


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))


def test_every_link_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in links(page):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken, "\n".join(broken)


def test_the_index_lists_every_page():
    listed = {path for path, _ in links(ROOT / "docs" / "README.md")}
    assert {page.name for page in ROOT.glob("docs/*.md")} - listed == {"README.md"}
