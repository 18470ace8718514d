"""The manual runs: every Python block, every example script, and every link."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run(script, folder, monkeypatch):
    """In a process of its own, as pages register plugins and start clusters."""
    monkeypatch.setenv("MPLBACKEND", "Agg")
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_page(page, tmp_path, monkeypatch):
    (tmp_path / "page.py").write_text("\n".join(blocks(page)), "utf-8")
    run("page.py", tmp_path, monkeypatch)


@pytest.mark.parametrize("script", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda s: s.name)
def test_example(script, tmp_path, monkeypatch):
    assert run(script, tmp_path, monkeypatch) or any(tmp_path.iterdir())


def anchors(page):
    """Those that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_api_reference_matches_the_docstrings():
    written = subprocess.check_output([sys.executable, ROOT / "scripts/api.py"], encoding="utf-8")
    assert written == (ROOT / "docs/api.md").read_text("utf-8"), "run scripts/api.py > docs/api.md"


def test_importing_knnkit_loads_no_heavy_library():
    code = "import sys, knnkit; knnkit.Index([[0.0]]).search([1.0], 1); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"sklearn", "scipy", "numba", "matplotlib", "pandas", "narwhals", "dask", "tqdm"}
    assert not heavy.intersection(loaded)
