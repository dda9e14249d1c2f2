"""The manual's code and the notebooks run as they stand."""

import os
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
from manual import PAGES, blocks_of, links_of
from problems import ROOT

import bayesirl as birl

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def pages_with(language):
    return [name for name in PAGES if blocks_of(name, language)]


@pytest.mark.slow
@pytest.mark.parametrize("page", pages_with("python"))
def test_a_pages_python_runs_without_warnings(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec("\n".join(blocks_of(page, "python")), names)
    assert "birl" in names


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in pages_with("sh") if page != "README.md"])
def test_a_pages_commands_run(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = ["bash", "-ec", "\n".join(blocks_of(page, "sh"))]
    done = subprocess.run(
        script, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True
    )
    assert done.returncode == 0, done.stderr


def test_the_readmes_commands_are_the_ones_that_ci_runs():
    ran = [line.split() for line in (ROOT / ".ci/run").read_text("utf-8").splitlines()]
    targets = {word for words in ran if words[:1] == ["make"] for word in words}
    shown = [line.split()[:2] for line in "".join(blocks_of("README.md", "sh")).splitlines()]
    assert shown == [["make", "demo"], ["make", "test"]]
    assert {"demo", "test"} <= targets


@pytest.mark.parametrize("page", PAGES)
def test_no_block_is_in_a_language_that_goes_unrun(page):
    assert blocks_of(page, r"\w*") == blocks_of(page, "(?:python|sh)")


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_links_lead_somewhere(page):
    assert [link for link in links_of(page) if not (PAGES[page].parent / link).exists()] == []


def test_the_readme_leads_to_every_page_and_notebook():
    linked = {ROOT / link for link in links_of("README.md")}
    assert {*PAGES.values(), *NOTEBOOKS} - linked == {ROOT / "README.md"}


def check_outputs(notebook):
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in code for output in cell.outputs]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"] == []
    assert not any("ConvergenceWarning" in output.get("text", "") for output in outputs)


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:jupyter_client", "ignore::DeprecationWarning:jupyter_core"
)
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.optimised
def test_a_notebook_is_stored_with_its_outputs_and_runs_without_warnings(
    path, request, monkeypatch
):
    check_outputs(notebook := nbformat.read(path, as_version=4))
    if any("birl.datasets" in cell.source for cell in notebook.cells):
        request.getfixturevalue("mirror")
        birl.datasets.bus_engines()  # a first download is announced on stderr
    monkeypatch.delenv("MPLBACKEND")
    check_outputs(nbclient.execute(notebook, timeout=300))
