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
from convsmith.models.classifier import create_network
from convsmith.training.inputs import Teacher
from tests.support import COLORS, config_of, make_tree, picture, roughen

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


@pytest.mark.parametrize(("arch", "outputs"), [("resnet18", 10), ("efficientnet_b1", 1000)])
def test_bare_weights_get_their_librarys_preprocessing_and_never_cifars(arch, outputs):
    torch.save(models.get_model(arch, num_classes=outputs).state_dict(), "w.pth")
    wanted = next(iter(models.get_model_weights(arch))).transforms()(IMAGE)
    torch.testing.assert_close(load_transform("w.pth", *named(arch)[:2])(IMAGE), wanted, atol=1e-5, rtol=0)


def test_googlenet_rescales_under_another_head_too():
    peer = models.googlenet(aux_logits=False, init_weights=False, transform_input=True).eval()
    keys = *named("googlenet"), "+model.args.transform_input=true", "head=linear", "data.image_size=64"
    backbone = create_network(config_of(*keys).network, 0).backbone.eval()
    backbone.module.load_state_dict({key: value for key, value in peer.state_dict().items() if "fc." not in key})
    peer.inception5b.register_forward_hook(lambda _, __, output: torch.testing.assert_close(backbone(images), output))
    peer(images := torch.randn(2, 3, 64, 64))
    torch.save(peer.state_dict(), "w.pth")
    with pytest.raises(UserError, match="transform_input"):
        configure("checkpoint=w.pth", *named("googlenet"), "recipe.freeze=backbone")


@pytest.mark.parametrize("size", [64, [3, 64, 64]])
def test_saved_arguments_that_change_the_logits(size):
    peer = roughen(timm.create_model("mobilenetv3_small_050", bn_eps=1e-2))
    arguments = Namespace(model="mobilenetv3_small_050", crop_pct=None, input_size=size, bn_eps=1e-2)
    torch.save({"model": peer.state_dict(), "args": arguments}, "w.pth")
    assert_same_logits(load_model("w.pth"), peer)
    assert load_transform("w.pth")(IMAGE).shape == (3, 64, 64)


def renamed(state, old, new):
    return {re.sub(f"^{old}", new, name): tensor for name, tensor in state.items()}


def halved(state):
    return {name: tensor // 2 for name, tensor in state.items()}


def as_a_sequential(state):
    names = {"conv1": 0, "bn1": 1, "layer1": 4, "layer2": 5, "layer3": 6, "layer4": 7}
    pieces = ((name.partition("."), tensor) for name, tensor in state.items())
    return {f"body.{names[top]}.{rest}" if top in names else f"out.{rest}": value for (top, _, rest), value in pieces}


@pytest.mark.parametrize(
    ("stored", "more"),
    [
        (lambda state: renamed(renamed(state, "fc", "classifier"), "(?!classifier)", "backbone."), ()),
        (as_a_sequential, ()),
        (lambda state: state | {"criterion.weight": torch.ones(3), "layer1.total_ops": torch.ones(1)}, ()),
        (lambda state: {"state_dict": state, "current_model_state": halved(state)}, ()),
        (lambda state: {"state_dict": state | renamed(halved(state), "", "ema.")}, ("checkpoint_key=state_dict",)),
    ],
    ids=["another name", "Sequential", "bookkeeping", "WeightAveraging", "the outer one"],
)
def test_a_network_is_found_as_people_wrap_it(stored, more):
    peer = roughen(models.resnet18(num_classes=3))
    torch.save(stored(peer.state_dict()), "w.pth")
    assert_same_logits(load_model("w.pth", *named("resnet18"), *more), peer)


def test_a_lone_linear_layer_in_place_of_a_sequential():
    peer = models.mobilenet_v2()
    peer.classifier = nn.Linear(1280, 5)
    torch.save(roughen(peer).state_dict(), "w.pth")
    assert_same_logits(load_model("w.pth", *named("mobilenet_v2")), peer)


def test_a_bare_teacher_takes_the_images_of_its_library():
    torch.save(models.resnet18(num_classes=3).state_dict(), "w.pth")
    keys = (
        "loss=distillation",
        "loss.teacher=w.pth",
        "loss.teacher_overrides=['model=torchvision','model.arch=resnet18']",
    )
    make_tree("photos", [("train", 3), ("val", 1)])
    for data, size in ((("data=folder", "data.root=photos"), 224), (("data=cifar10",), 32)):
        config = config_of(*data, *keys).with_num_classes(3)
        assert Teacher.of(config, list(COLORS)).trained.config.data.image_size == size
