"""The docs' examples run, their links lead somewhere, and the reference pages are current."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from hermes_es.settings import load_settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# One interpreter for each page, so that its Python blocks share their names. Tests that a block defines are run too.
RUNNER = """
import json, subprocess, sys
names = {"__name__": "__main__"}
for number, (language, code) in enumerate(json.loads(sys.argv[1])):
    if language == "sh":
        subprocess.run(["bash", "-e", "-o", "pipefail", "-c", code], check=True)
    elif "\\ndef test_" in "\\n" + code:
        with open("test_page.py", "a") as file:
            file.write(code + "\\n")
    else:
        exec(compile(code, f"block {number}", "exec"), names)
"""


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language in languages]


def having(*languages):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, *languages)]


@pytest.mark.parametrize("page", having("sh", "python"))
def test_the_examples_run(page, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "HERMES_ES_HOME": str(tmp_path / "home")}

    def run(*args):
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 300}
        done = subprocess.run([sys.executable, *args], cwd=tmp_path, env=env, **options)
        assert done.returncode == 0, done.stdout + done.stderr

    run("-c", RUNNER, json.dumps(blocks(page, "sh", "python")))
    if (tmp_path / "test_page.py").exists():
        run("-m", "pytest", "-q", "test_page.py")


@pytest.mark.parametrize("page", having("toml"))
def test_the_settings_shown_are_valid(page, tmp_path):
    for _, text in blocks(page, "toml"):
        (tmp_path / "config.toml").write_text(text)
        assert load_settings(tmp_path, {}).model_fields_set


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_pages_are_current():
    folder = ROOT / "docs/reference"
    for name, text in runpy.run_path(str(folder / "generate.py"))["pages"]().items():
        assert (folder / name).read_text() == text, f"{name} is out of date: run docs/reference/generate.py"
