"""Each file in examples/, with the overrides that its first line gives."""

import re

import pytest

from convsmith.core.registry import GROUPS
from tests.support import REPOSITORY, result_of, succeed

FILES = sorted((REPOSITORY / "examples").glob("*.py"))
SHORT = ("data=digits", "recipe.epochs=1", "trainer.limit_train_batches=2", "trainer.accelerator=cpu")


def test_every_group_has_a_short_example_and_a_row_in_the_docs():
    texts = [file.read_text() for file in FILES]
    assert sorted(re.search(r'register\("(\w+)"', text)[1] for text in texts) == sorted(GROUPS)
    assert max(len(text.splitlines()) for text in texts) <= 20
    rows = re.findall(r'(?m)^\| \[`"(\w+)"`', (REPOSITORY / "docs/extending.md").read_text())
    assert sorted(rows) == sorted(GROUPS)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
@pytest.mark.slow
def test_an_example_trains_and_its_checkpoint_scores_the_same(file):
    chosen = re.match(rf'""".*\d{{4}}.*: plugins={file.name} (.*)"""', file.read_text())[1].split()
    model = () if chosen[0].startswith("model=") else ("model=resnet", "model.depth=8")
    typed = {override.partition("=")[0]: override for override in (*SHORT, *model, *chosen)}
    succeed(f"plugins={file}", *typed.values(), "run_dir=run")
    succeed(f"plugins={file}", "task=evaluate", "checkpoint=run", "run_dir=out")
    assert result_of("out")["loss"] == pytest.approx(result_of("run")["loss"])
