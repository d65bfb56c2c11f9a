import re
import runpy
import shlex

import pytest

from convsmith.sweeps.experiment import read_experiment
from tests.support import REPOSITORY, succeed

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
COMMANDS = [line for page in PAGES for line in re.findall(r"(?m)^python -m src\.run (.*)", page.read_text())]


@pytest.mark.slow
def test_the_table_of_networks_is_current():
    generator = runpy.run_path(str(REPOSITORY / "docs/generate.py"))
    assert generator["page"]() == generator["PAGE"].read_text(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]*)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("command", [line for line in COMMANDS if not line.startswith("-m")])
def test_each_command_composes(command, digits_run):
    local = re.sub(r"(checkpoint|resume)=\S+", rf"\1={digits_run}", command)
    local = local.replace("examples/", f"{REPOSITORY}/examples/")
    assert "recipe:" in succeed(*shlex.split(local, comments=True), "--cfg", "job")


def test_the_example_experiment_is_valid(tmp_path):
    (text,) = re.findall(r"(?s)```yaml\n(.*?)```", (REPOSITORY / "docs/experiments.md").read_text())
    (tmp_path / "mine.yaml").write_text(text)
    assert len(read_experiment(tmp_path / "mine.yaml").rows) == 2


def test_the_python_examples_run():
    blocks = re.findall(r"(?s)```python\n(.*?)```", (REPOSITORY / "docs/python.md").read_text())
    names = {}
    exec("".join(blocks), names)
    assert names["result"].top1_error < 15 and sum(map(len, names["logits"])) == 359
