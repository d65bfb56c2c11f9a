"""A remembered config is what Hydra would compose now."""

import re
import shutil

import pytest

from convsmith.config import hydra_bridge, remembered
from convsmith.config.request import Request
from tests.support import config_of, write_plugin


@pytest.fixture
def asked(monkeypatch):
    requests, compose = [], hydra_bridge._compose_values
    monkeypatch.setattr(remembered, "COMPOSED", {})
    monkeypatch.setattr(hydra_bridge, "_compose_values", lambda request: requests.append(request) or compose(request))
    return requests


def test_another_seed_and_folder_need_no_composing(asked):
    config_of("recipe=fast", "seed=1")
    request = Request.parse(["seed=7", "recipe=fast", "run_dir=a b,c"])
    values = hydra_bridge.compose_values(request)
    assert len(asked) == 1
    assert values == hydra_bridge._compose_values(request)


def test_interpolations_are_read_anew(monkeypatch):
    for seed in (1, 2):
        monkeypatch.setenv("EPOCHS", str(seed))
        config = config_of(f"seed={seed}", "data.split_seed=${seed}", "recipe.epochs='${oc.decode:${oc.env:EPOCHS}}'")
        assert config.data.split_seed == config.recipe.epochs == seed


@pytest.mark.slow
def test_edited_files_and_parts_count(monkeypatch, tmp_path):
    shutil.copytree(remembered.HOME / "conf", tmp_path / "conf")
    for module in (remembered, hydra_bridge):
        monkeypatch.setattr(module, "HOME", tmp_path)
    file = tmp_path / "conf/recipe/fast.yaml"
    original = file.read_text()
    for seed, epochs, expected in ((1, "3", 3), (1, "4", 4), (5, "${seed}", 5), (6, "${seed}", 6)):
        file.write_text(re.sub(r"epochs: \d+", f"epochs: {epochs}", original))
        assert config_of("recipe=fast", f"seed={seed}").recipe.epochs == expected
    file.write_text(original)
    for slope in (0.1, 0.25):
        plugin = write_plugin(
            f"@convsmith.register('activation')\ndef leaky(slope: float = {slope}): return nn.LeakyReLU(slope)"
        )
        assert config_of(plugin, "recipe=fast", "activation=leaky").flat()["activation.slope"] == slope
