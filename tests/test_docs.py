"""The examples in the manual and the notebooks run, and the README's links resolve."""

import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def extract_python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.filterwarnings("ignore:OpenQASM 2.0 does not support global phase")
@pytest.mark.parametrize(
    "page",
    list(filter(extract_python_blocks, PAGES)),
    ids=lambda path: str(path.relative_to(ROOT)),
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    Path("river.csv").write_text("level\n1\n2\n")
    namespace = {}
    for block in extract_python_blocks(page):
        exec(block, namespace)
    assert {"qrp_hw", "read_series"} & set(namespace)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebooks_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, AsyncKernelManager(transport="ipc")).execute(cleanup_kc=True)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_into_the_manual_resolve(name):
    """Sphinx checks the links within `docs`, and does not read these two files."""
    links = re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", (ROOT / name).read_text())
    assert links
    for target, anchor in links:
        linked_page = ROOT / target
        assert linked_page.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_page.read_text(), re.MULTILINE)
            # GitHub drops a heading's punctuation.
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs
