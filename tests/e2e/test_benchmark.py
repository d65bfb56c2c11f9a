import json
from pathlib import Path

import pytest
import torch

from convsmith.benchmark.peers import peer_network
from convsmith.models.classifier import build_on_meta, count_parameters
from tests.support import SMALL, config_of, refuse, succeed

QUICK = ("task=benchmark", *SMALL, "recipe.batch_size=4", "task.rounds=1", "task.steps=2", "data.workers=0")


@pytest.mark.parametrize(
    "settings",
    [
        ["task.contenders=[plain,ours]"],
        ["task.contenders=[plain,packed]", "task.measure=input", "data=folder", "data.image_size=32"],
    ],
)
def test_it_reports_each_contender_against_the_first(settings):
    succeed(*QUICK, *settings, "run_dir=out")
    first, second = json.loads(Path("out/benchmark.json").read_text())["contenders"]
    assert second["ratio"] == pytest.approx(second["images_per_second"] / first["images_per_second"])
    assert first["peak_MB"] > 100 and first["startup_s"] > 0


@pytest.mark.parametrize(
    "overrides", [[], ["model=pyramidnet"], ["data=imagenet"], ["model=resnet50_a", "data=imagenet"]]
)
def test_a_peer_is_the_same_size(overrides):
    spec = config_of(*overrides).network
    with torch.device("meta"):
        assert count_parameters(peer_network(spec)) == count_parameters(build_on_meta(spec))


def test_a_network_without_a_peer_is_refused():
    assert "task.contenders=[ours]" in refuse("task=benchmark", "model=alexnet")
