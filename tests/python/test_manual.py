"""Runs each example of the manual on a fresh node, and compares its output with the manual's."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import StartCluster

MANUAL = (Path(__file__).parents[2] / "docs/python.md").read_text(encoding="utf-8")
PROGRAMS = re.findall(r"```python\n([^`]*(?:`[^`]+)*)```\n\n```text\n([^`]*)```", MANUAL)
TESTS = re.findall(r"```python\n(def test_.*?)```", MANUAL, re.DOTALL)


def test_no_example_is_left_out() -> None:
    assert len(PROGRAMS) + len(TESTS) == MANUAL.count("```python") > 0


@pytest.mark.parametrize(("source", "output"), PROGRAMS, ids=range(len(PROGRAMS)))
def test_a_program(waypost_cluster: StartCluster, source: str, output: str) -> None:
    environment = {**os.environ, "WAYPOST_DATA": str(waypost_cluster("hq").data("hq"))}
    assert (
        subprocess.check_output([sys.executable, "-c", source], env=environment, text=True)
        == output
    )


def test_the_tests(tmp_path: Path) -> None:
    (tmp_path / "test_example.py").write_text("\n".join(TESTS), encoding="utf-8")
    report = subprocess.check_output([sys.executable, "-m", "pytest"], cwd=tmp_path, text=True)
    assert f"{len(TESTS)} passed" in report
