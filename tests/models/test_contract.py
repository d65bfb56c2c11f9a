"""Every model × conv × head in conf/, including any that is added there."""

import pytest
import torch

from convsmith.config.request import Request
from convsmith.models.classifier import Classifier, build_on_meta
from tests.support import FIXED_STEM, config_of

MODELS, CONVS, HEADS, DATA = (Request().choices(group) for group in ("model", "conv", "head", "data"))
MODELS = [name for name in MODELS if name not in ("timm", "torchvision")]  # test_libraries.py has these
HEADS.remove("own")


@pytest.fixture(scope="module")
def parts():
    heads = [config_of(f"head={name}").head for name in HEADS]
    narrow = [head.model_copy(update={key: 8 for key in ("width", "words") if hasattr(head, key)}) for head in heads]
    return [config_of(f"conv={name}").conv for name in CONVS], narrow


def shallow(model):
    if model.kind in ("wide_resnet", "densenet"):
        return model.model_copy(update={"depth": 10, "width": 1, "growth": 4})
    if model.name == "resnet18":
        return model.model_copy(update={"widths": [4, 4, 8, 8]})
    if hasattr(model, "depth"):
        return model.model_copy(update={"depth": 11 if model.unit == "bottleneck" else 8})
    if hasattr(model, "stages"):
        stages = [row.model_copy(update={"units": 2, "width": row.width // 16}) for row in model.stages]
        return model.model_copy(update={"stages": stages})
    if hasattr(model, "layers"):
        rows = [row.model_copy(update={"channels": 8}) if hasattr(row, "channels") else row for row in model.layers]
        return model.model_copy(update={"layers": rows})
    return model


@pytest.mark.parametrize("model", MODELS)
def test_every_parameter_gets_a_gradient(model, parts):
    spec = config_of(f"model={model}").network
    for conv in parts[0]:
        for head in parts[1]:
            network = Classifier(spec.model_copy(update={"model": shallow(spec.model), "conv": conv, "head": head}))
            logits = network(torch.randn(4, 3, 32, 32))
            assert logits.shape == (4, 10)
            torch.nn.functional.cross_entropy(logits, torch.arange(4)).backward()
            dead = [name for name, p in network.named_parameters() if p.grad is None or not p.grad.isfinite().all()]
            dead += [name for name, p in network.named_parameters() if p.ndim > 1 and not p.grad.any()]
            assert set(dead) == (FIXED_STEM if model == "pyramidnet_fast" else set()), (conv.name, head.name)


@pytest.mark.parametrize("model", MODELS)
def test_every_data_set_has_working_defaults(model):
    for data in DATA:
        config = config_of(f"model={model}", f"data={data}")
        assert config.recipe.name != "base"
        assert build_on_meta(config.network).head.classifier.out_features == config.data.num_classes


@pytest.mark.parametrize("model", ["alexnet", "vgg_s", "vgg16", "resnet50_b", "pyramidnet", "resnet18", "densenet"])
def test_a_backbone_knows_its_map_size(model):
    backbone = build_on_meta(config_of(f"model={model}", "data=imagenet").network).backbone.eval()
    for size in (97, 130, 225):
        found = backbone(torch.empty(1, 3, size, size, device="meta")).shape[1:]
        assert found == (backbone.out_channels, backbone.map_size(size), backbone.map_size(size))
