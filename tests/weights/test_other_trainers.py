"""Other projects' files give the logits and the preprocessing of their own library."""

import json
import re
from argparse import Namespace
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from pytorchcv.models.pyramidnet_cifar import get_pyramidnet_cifar
from safetensors.torch import save_file
from torch import nn
from torchvision import models

from convsmith import configure, load_model, load_transform
from convsmith.core.messages import UserError
from convsmith.data.image_set import FileIndex
from tests.support import COLORS, config_of, picture, roughen

IMAGE = picture(COLORS["red"], size=(301, 222))


def assert_same_logits(network, peer, size=64):
    images = torch.randn(2, 3, size, size)
    with torch.no_grad():
        torch.testing.assert_close(network(images), peer.eval()(images))


def named(arch, library="torchvision"):
    return f"model={library}", f"model.arch={arch}", "data=imagenet"


@pytest.mark.parametrize(
    ("weights", "rename"),
    [
        (models.GoogLeNet_Weights.DEFAULT, str),
        (models.DenseNet121_Weights.DEFAULT, lambda name: re.sub(r"(layer\d+\.[a-z]+)(\d)", r"\1.\2", name)),
        (models.MobileNet_V2_Weights.IMAGENET1K_V2, str),
    ],
    ids=["googlenet", "densenet121", "mobilenet_v2"],
)
def test_torchvisions_own_files(weights, rename, request, monkeypatch):
    arch = request.node.callspec.id
    monkeypatch.setenv("TORCH_HOME", str(Path.cwd()))
    (path := Path("hub/checkpoints", Path(weights.url).name)).parent.mkdir(parents=True)
    tensors = roughen(models.get_model(arch, **({"init_weights": False} if arch == "googlenet" else {}))).state_dict()
    torch.save({rename(name): tensor for name, tensor in tensors.items() if "num_batches" not in name}, path)
    assert_same_logits(load_model(path), models.get_model(arch, weights=weights))
    torch.testing.assert_close(load_transform(path)(IMAGE), weights.transforms()(IMAGE), atol=1e-5, rtol=0)


def test_another_googlenet_must_say_whether_it_rescales():
    peer = models.googlenet(num_classes=3, aux_logits=False, init_weights=False, transform_input=True)
    torch.save(peer.state_dict(), "w.pth")
    with pytest.raises(UserError, match="transform_input=true"):
        load_model("w.pth", *named("googlenet"))
    assert_same_logits(load_model("w.pth", *named("googlenet"), "+model.args.transform_input=true"), peer)


@pytest.mark.parametrize(
    "rename",
    [
        "backbone.{}".format,
        "model.encoder.module.{}".format,
        lambda name: name.replace("features.", "features.module."),
        lambda name: name.replace("classifier.1.", "classifier.1.1."),
    ],
    ids=range(4),
)
def test_any_prefix_and_spelling_on_any_network(rename):
    peer = models.squeezenet1_1(num_classes=7)
    torch.save({rename(name): tensor for name, tensor in peer.state_dict().items()}, "w.pth")
    assert_same_logits(load_model("w.pth", *named("squeezenet1_1")), peer)


def test_a_hybrid_transformer_with_a_margin_around_its_crop():
    settings = {"depth": 1, "img_size": 64}
    peer = timm.create_model("vit_tiny_r_s16_p8_224", num_classes=5, **settings)
    given = {**peer.pretrained_cfg, "crop_pct": 1.15, "input_size": (3, 64, 64)}
    save_file(peer.state_dict(), "model.safetensors")
    card = {"architecture": "vit_tiny_r_s16_p8_224", "num_classes": 5, "model_args": settings, "pretrained_cfg": given}
    Path("config.json").write_text(json.dumps(card))
    assert_same_logits(load_model("model.safetensors"), peer)
    theirs = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=given))
    for image in (IMAGE, IMAGE.resize((100, 109))):
        torch.testing.assert_close(load_transform("model.safetensors")(image), theirs(image), atol=1e-5, rtol=0)


@pytest.mark.parametrize("typed", [None, {"crop_pct": 0.9, "mean": [0.4], "img_size": 96, "interpolation": "bilinear"}])
def test_timms_trainers_preprocessing(typed):
    peer = timm.create_model("test_convnext", num_classes=5)
    arguments = typed and {"args": Namespace(model="test_convnext", **typed)}
    torch.save({"state_dict": peer.state_dict(), **(arguments or {})}, "last.pth.tar")
    theirs = timm.data.create_transform(**timm.data.resolve_data_config(typed or {}, model=peer))
    ours = load_transform("last.pth.tar", *(() if typed else named("test_convnext", "timm")))
    torch.testing.assert_close(ours(IMAGE), theirs(IMAGE), atol=1e-5, rtol=0)


def test_pytorchcvs_cifar_normalization():
    torch.save(get_pyramidnet_cifar(100, 8, 12, False).state_dict(), "w.pth")
    transform = load_transform("w.pth", "model=pyramidnet", "model.depth=8", "model.alpha=12", "data=cifar100")
    wanted = (1 - torch.tensor([0.4914, 0.4822, 0.4465])) / torch.tensor([0.2023, 0.1994, 0.2010])
    torch.testing.assert_close(transform(Image.new("RGB", (32, 32), "white"))[:, 0, 0], wanted)


@pytest.mark.parametrize("beside", [{"classifier": nn.Linear(7, 2)}, {"input": nn.BatchNorm2d(3)}], ids=str)
def test_a_layer_beside_the_network_is_named(beside, capsys, photos):
    peer = models.squeezenet1_1(num_classes=7)
    torch.save({"state_dict": nn.ModuleDict({"backbone": peer, **beside}).state_dict()}, "w.ckpt")
    (name,) = beside
    with pytest.raises(UserError, match=rf"has state_dict.{name}.*checkpoint_key="):
        load_model("w.ckpt", *named("squeezenet1_1"))
    assert_same_logits(load_model("w.ckpt", *named("squeezenet1_1"), "checkpoint_key=backbone"), peer)
    assert name in capsys.readouterr().err
    configure("checkpoint=w.ckpt", *named("squeezenet1_1"), "data=folder", f"data.root={photos}", "data.image_size=32")
    assert f"without its state_dict.{name}" in capsys.readouterr().out


def test_the_transformers_format_is_named():
    save_file({"resnet.embedder.embedder.convolution.weight": torch.ones(4, 3, 7, 7)}, "model.safetensors")
    Path("config.json").write_text('{"architectures": ["ResNetForImageClassification"], "model_type": "resnet"}')
    with pytest.raises(UserError, match="transformers"):
        load_model("model.safetensors")


@pytest.mark.parametrize(
    ("classes", "overrides", "outputs"),
    [
        ("g10 g2", "data=folder", None),
        ("Zebra ant", "data=folder", None),
        ("0 1 10 2 3 4 5 6 7 8 9", "data=folder", None),
        ("g10 g2", "data=folder data.class_order=text", "g10 g2"),
        ("g10 g2", "data=folder data.class_order=number", "g2 g10"),
        ("a b c", "data=folder data.class_names=[b,c,a]", "b c a"),
        ("1 2 3", "data=folder", "1 2 3"),
        ("0 1 10 2 3 4 5 6 7 8 9", "data=imagenet", "0 1 2 3 4 5 6 7 8 9 10"),
        ("0 1 10 2 3 4 5 6 7 8 9", "data=table", "0 1 2 3 4 5 6 7 8 9 10"),
    ],
)
def test_the_order_of_classes_for_weights_that_name_none(classes, overrides, outputs):
    data, index = config_of(*overrides.split()).data, FileIndex(classes.split(), None, None)
    if outputs:
        assert data.output_classes(index, None, len(index.classes)) == outputs.split()
    else:
        with pytest.raises(UserError, match=r"data\.class_order=text"):
            data.output_classes(index, None, len(index.classes))
