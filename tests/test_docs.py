import re
import runpy
import shlex

import pytest

from convsmith.sweeps.experiment import read_experiment
from tests.support import REPOSITORY, succeed

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
COMMANDS = [
    line for page in PAGES for line in re.findall(r"(?m)^(?:python -m src\.run|convsmith) (\S*=.*)", page.read_text())
]


@pytest.mark.slow
def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(REPOSITORY / "docs/generate.py"))["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 13_000


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.slow
def test_each_command_composes(command, digits_run):
    local = re.sub(r"(checkpoint|resume|rerun|teacher)=\S+", rf"\1={digits_run}", command)
    local = re.sub(r"plugins=(examples/)?", f"plugins={REPOSITORY}/examples/", local)
    assert "recipe:" in succeed(*shlex.split(local, comments=True), "--cfg", "job")


def test_the_example_experiment_is_valid(tmp_path):
    (text,) = re.findall(r"(?s)```yaml\n(.*?)```", (REPOSITORY / "docs/experiments.md").read_text())
    (tmp_path / "mine.yaml").write_text(text)
    assert len(read_experiment(tmp_path / "mine.yaml").rows) == 2


@pytest.mark.slow
def test_the_python_examples_run():
    blocks = re.findall(r"(?s)```python\n(.*?)```", (REPOSITORY / "docs/python.md").read_text())
    names = {}
    exec("".join(blocks), names)
    assert names["result"].top1_error < 15 and sum(map(len, names["logits"])) == 359
