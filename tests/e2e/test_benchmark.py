import json
from pathlib import Path

import pytest
import torch

from convsmith.benchmark.peers import peer_network
from convsmith.models.classifier import build_on_meta, count_parameters
from tests.support import REPOSITORY, SMALL, config_of, refuse, succeed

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


@pytest.mark.slow
def test_the_overhead_is_measured_against_another_checkout():
    succeed(
        "task=benchmark",
        "task.measure=overhead",
        "data=digits",
        "task.rounds=1",
        f"task.against={REPOSITORY}",
        "run_dir=out",
    )
    rows = json.loads(Path("out/benchmark.json").read_text())["measures"]
    assert len(rows) == 5 and all(row["ratio"] == pytest.approx(row["ours"] / row["other"]) for row in rows)
    assert rows[2]["ratio"] == pytest.approx(1, abs=0.1)  # the memory


def test_what_is_no_checkout_is_refused():
    assert "task.against" in refuse("task=benchmark", "task.measure=overhead", "task.against=nowhere")
