"""The counts come from the PyramidNet authors' model and from the papers' layer tables."""

import json

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from convsmith.analysis.complexity import totals
from convsmith.models.classifier import build_on_meta, count_parameters
from tests.support import REPOSITORY, config_of

COUNTS = json.loads((REPOSITORY / "tests/parameter_counts.json").read_text())


@pytest.mark.parametrize("overrides", COUNTS)
def test_parameters(overrides):
    assert count_parameters(build_on_meta(config_of(*overrides.split()).network)) == COUNTS[overrides]


@pytest.mark.parametrize("model", ["resnet50_a", "alexnet", "pyramidnet", "pyramidnet_fast"])
def test_flops_are_pytorchs_multiply_adds(model):
    spec = config_of(f"model={model}", "data=imagenet").network
    with FlopCounterMode(display=False) as counter:
        build_on_meta(spec).eval()(torch.empty(1, 3, spec.image_size, spec.image_size, device="meta"))
    assert totals(spec, spec.image_size)["flops"] == counter.get_total_flops() // 2


@pytest.mark.parametrize("model", ["alexnet", "vgg_f", "vgg_m", "vgg_m_9x9", "vgg_m_11x11", "vgg_s", "vgg16", "vgg19"])
def test_fc6_sees_the_papers_map(model):
    network = build_on_meta(config_of(f"model={model}", "data=imagenet").network).eval()
    size = network.spec.image_size
    seen = network.head.pool(network.backbone(torch.empty(1, 3, size, size, device="meta")))
    assert seen.shape[2:] == ((7, 7) if model in ("vgg16", "vgg19") else (6, 6))


@pytest.mark.parametrize("model", ["pyramidnet", "pyramidnet_mul"])
def test_a_budget_solves_alpha(model):
    config = config_of(f"model={model}", "model.depth=20", "model.parameters=4e5").with_num_classes()
    assert count_parameters(build_on_meta(config.network)) == pytest.approx(4e5, rel=0.015)
