"""model=timm and model=torchvision, and the weights that timm saves."""

import json
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config
from timm.models._hub import save_for_hf

from convsmith import create_model, load_model, load_transform
from convsmith.models.classifier import count_parameters
from tests.support import COLORS, checkpoint_of, make_tree, picture, refuse, result_of, roughen, rows_of, succeed

ONE_STEP = ("recipe.epochs=1", "trainer.limit_train_batches=1", "recipe.batch_size=4", "data.workers=0")


@pytest.mark.parametrize(
    ("library", "arch"),
    [
        ("timm", "test_efficientnet"),
        ("timm", "test_vit"),
        ("torchvision", "squeezenet1_1"),
        ("torchvision", "googlenet"),
    ],
)
def test_a_classifier_is_the_librarys_own(library, arch):
    settings = (
        {"img_size": 32} if "vit" in arch else {"aux_logits": False, "init_weights": True} if "goo" in arch else {}
    )
    make = timm.create_model if library == "timm" else torchvision.models.get_model
    torch.manual_seed(0)
    peer, images = make(arch, num_classes=10, **settings).eval(), torch.randn(2, 3, 32, 32)
    network = create_model(library, f"model.arch={arch}", "seed=0").eval()
    assert torch.equal(network(images), peer(images)) and count_parameters(network) == count_parameters(peer)


@pytest.mark.parametrize(
    ("library", "arch"),
    [
        *(("timm", arch) for arch in ("test_resnet", "test_convnext", "mobilenetv3_small_050")),
        *(("torchvision", arch) for arch in ("shufflenet_v2_x0_5", "regnet_x_400mf", "mnasnet0_5")),
    ],
)
def test_a_convnet_takes_our_heads_and_steerable_filters(arch, library):
    ours = "conv=steerable", "head=dense_bow_avg", "head.words=8", "head.width=8"
    network = create_model(library, f"model.arch={arch}", *ours)
    network(torch.randn(2, 3, 32, 32)).sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    assert any(name.endswith("coefficients") for name in network.state_dict())


def test_steerable_resnet50_is_ours():
    sizes = [
        count_parameters(create_model(*model, "data=imagenet", "conv=steerable"))
        for model in (["resnet50_a"], ["timm", "model.arch=resnet50"], ["torchvision", "model.arch=resnet50"])
    ]
    assert sizes == [21_784_616] * 3


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("model=timm model.arch=resnet_18", "Did you mean resnet18?"),
        ("model=timm model.arch=hf-hub:timm/x", "model.arch"),
        ("model=timm +model.args.pretrained=true", "checkpoint="),
        ("model=timm model.arch=test_vit head=linear data=cifar10", "not a ConvNet"),
        ("model=timm model.arch=test_vit conv=steerable data=cifar10", "no plain, square convolution"),
        ("model=torchvision model.arch=alexnet", "8 pixels"),
        ("head=own", "model=timm"),
    ],
)
def test_what_cannot_work_is_refused(arguments, named):
    assert named in refuse("data=digits", *arguments.split())


@pytest.mark.slow
def test_a_library_model_trains_from_scratch():
    succeed("model=timm", "model.arch=test_resnet", "data=digits", "recipe.epochs=3", "optimizer=adamw", "run_dir=run")
    succeed("task=evaluate", "checkpoint=run", "run_dir=out")
    assert result_of("out")["loss"] == pytest.approx(result_of("run")["loss"]) and result_of("run")["top1_error"] < 30


def saved_by_timm(arch, **card):
    peer = roughen(timm.create_model(arch)).eval()
    peer.pretrained_cfg = (
        peer.pretrained_cfg | {"input_size": (3, 64, 64), "crop_pct": 0.95, "mean": (0.4, 0.5, 0.6)} | card
    )
    save_for_hf(peer, "hub", safe_serialization=True)
    return peer


@pytest.mark.parametrize(
    ("arch", "card"), [("test_resnet", {}), ("test_convnext", {"crop_mode": "squash", "interpolation": "bilinear"})]
)
def test_timms_card_gives_the_network_and_its_input(arch, card):
    peer, image = saved_by_timm(arch, **card), picture((90, 120, 150), size=(131, 90))
    expected = create_transform(**resolve_model_data_config(peer))(image)
    torch.testing.assert_close(load_transform("hub")(image), expected)
    assert torch.equal(load_model("hub")(expected[None]), peer(expected[None]))


@pytest.mark.slow
def test_timms_weights_serve_every_task():
    peer = saved_by_timm("test_resnet")
    wnids = ImageNetInfo().label_names()
    make_tree("tree", classes={wnids[7]: COLORS["red"], wnids[500]: COLORS["blue"], wnids[3]: COLORS["green"]})
    state = peer.state_dict()
    state["fc.weight"].zero_(), state["fc.bias"].copy_(torch.eye(1000)[500])
    save_for_hf(peer, "hub", safe_serialization=True)

    for task in ("evaluate", "lesion", "compress", "filters", "export"):
        more = ["task.formats=safetensors"] if task == "export" else []
        succeed(f"task={task}", "checkpoint=hub", "data.root=tree", *more, f"run_dir={task}")
    assert result_of("evaluate")["top1_error"] == pytest.approx(200 / 3) and len(rows_of("lesion/lesion.csv")) == 5
    assert json.loads(Path("export/model.json").read_text())["preprocessing"]["resize_short_side"] == 67
    assert "cliff dwelling" in succeed("task=predict", "checkpoint=export", f"input=tree/val/{wnids[7]}/0.jpg")
    for head in ("own", "linear"):
        succeed("checkpoint=hub", "data.root=tree", f"head={head}", *ONE_STEP, "recipe.lr=0", f"run_dir={head}")
        tuned = checkpoint_of(head)["state_dict"]
        assert torch.equal(tuned["backbone.module.layer4.0.conv1.weight"], state["layer4.0.conv1.weight"])
        assert load_model(head)(torch.zeros(1, 3, 64, 64)).shape == (1, 3)


def test_a_bare_state_dict_is_named_or_said_to_be_unknown():
    peer = roughen(torchvision.models.resnet18(num_classes=7)).eval()
    torch.save(peer.state_dict(), "w.pth")
    assert "model=torchvision" in refuse("task=evaluate", "checkpoint=w.pth", "data=digits")
    images = torch.randn(2, 3, 32, 32)
    assert torch.equal(load_model("w.pth", "model=torchvision", "model.arch=resnet18")(images), peer(images))
