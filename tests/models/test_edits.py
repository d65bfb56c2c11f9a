"""activation=, norm= and surgery=, in our networks and the libraries'."""

import onnxruntime
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from convsmith import create_model, load_model
from convsmith.layers.blocks import Blur, blur_before_subsampling
from tests.support import REPOSITORY, TINY, checkpoint_of, refuse, succeed, write_plugin

NARROW = "model.width_multiplier=0.125"
NETWORKS = [
    *("pyramidnet model.depth=8", "pyramidnet_fast model.alpha=2", "resnet model.depth=8", f"resnet50_h {NARROW}"),
    *("wide_resnet model.depth=10 model.width=1", "densenet model.depth=10", f"vgg_s {NARROW} data=imagenet"),
    *(f"timm model.arch=test_{name} data.image_size=64" for name in ("resnet", "efficientnet", "convnext")),
    *(f"torchvision model.arch={name} data.image_size=64" for name in ("resnet18", "googlenet")),
    "torchvision model.arch=densenet121 head=linear",
]


class Calls(TorchFunctionMode):
    """Counts PyTorch's functions, whatever module calls them."""

    def __init__(self, network):
        super().__init__()
        self.names = []
        with self:
            self.output = network.eval()(torch.randn(2, 3, *[network.spec.image_size] * 2))

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__.rstrip("_"))
        return function(*args, **(kwargs or {}))

    def count(self, *names):
        return sum(name in names for name in self.names)


@pytest.mark.parametrize("network", NETWORKS)
def test_each_activation_and_norm_is_replaced_and_all_else_starts_alike(network):
    own = create_model(*network.split(), "seed=0")
    edited = create_model(*network.split(), "seed=0", "activation=silu", "norm=group", "surgery=blur_pool")
    before, after = Calls(own), Calls(edited)
    assert after.count("silu") == before.count("relu", "gelu", "silu") > after.count("relu", "gelu") == 0
    assert after.count("group_norm") == before.count("batch_norm", "layer_norm") > after.count("batch_norm") == 0
    assert after.output.shape == before.output.shape and any(isinstance(layer, Blur) for layer in edited.modules())
    filters = ([p for p in one.parameters() if p.ndim > 1] for one in (own, edited))
    assert all(map(torch.equal, *filters))


def test_blur_pool_is_timms():
    from timm.layers import BlurPool2d

    maps = torch.randn(2, 5, 9, 9)
    torch.testing.assert_close(Blur(2)(maps), BlurPool2d(5, pad_mode="replicate")(maps))


@pytest.mark.parametrize("side", [31, 32, 33])
def test_blurred_pools_keep_their_output_size(side):
    pools = nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(3, 2, ceil_mode=True), nn.MaxPool2d(2, ceil_mode=True), nn.MaxPool2d(2)
    for pool in pools:
        blur_before_subsampling(blurred := nn.Sequential(pool))
        found = blurred(maps := torch.randn(1, 2, side, side))
        assert found.shape == pool(maps).shape and found.isfinite().all()


@pytest.mark.parametrize("network", [TINY[:3], ("model=timm", "model.arch=test_efficientnet", "data.image_size=32")])
@pytest.mark.slow
def test_edits_survive_saving_loading_and_export(network):
    plugins = f"plugins=[{REPOSITORY}/examples/swish.py]"
    edits = "activation=swish", "norm=layer", "surgery=blur_pool", "conv=steerable", "recipe.ema=0.5"
    succeed(*TINY[3:], *network, plugins, *edits, "trainer.limit_train_batches=2", "run_dir=run")
    succeed("task=export", plugins, "checkpoint=run", "run_dir=export")
    trained = load_model("run", plugins)
    images = torch.randn(3, 3, *[trained.spec.image_size] * 2)
    assert all(tensor != 1 for name, tensor in checkpoint_of("run")["state_dict"].items() if name.endswith(".beta"))
    assert torch.equal(load_model("export", plugins)(images), trained(images))
    (logits,) = onnxruntime.InferenceSession("export/model.onnx").run(None, {"images": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), trained(images), atol=1e-4, rtol=1e-4)
    assert "surgery=blur_pool" in refuse("task=compress", plugins, "checkpoint=run")


@pytest.mark.slow
def test_a_trained_network_is_edited_for_fine_tuning(digits_run):
    still = "recipe.lr=0", "recipe.epochs=1", "trainer.limit_train_batches=1"
    succeed(f"checkpoint={digits_run}", "activation=gelu", *still, "run_dir=first")
    succeed("checkpoint=first", "surgery=blur_pool", *still, "run_dir=run")
    assert "untrained" in refuse("checkpoint=run", "norm=batch", "recipe.freeze=stem")
    assert all(map(torch.equal, load_model("run").parameters(), load_model(digits_run).parameters()))
    assert Calls(load_model("run")).count("relu") == 0


def test_an_activation_that_cannot_be_replaced_is_refused():
    body = "@convsmith.register('model')\nclass Mine(nn.Sequential):\n"
    body += "  def __init__(self): super().__init__(nn.Conv2d(3, 4, 1), nn.ReLU())\n"
    body += "  def forward(self, x): return super().forward(x).relu()"
    plugin = write_plugin(body)
    assert "calls relu() itself" in refuse(plugin, "data=digits", "model=mine", "activation=gelu")
    assert "finds no norm layer" in refuse(plugin, "data=digits", "model=mine", "norm=group")
