import os
import re
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
import torch
import torchvision
from pytorchcv.models.pyramidnet import get_pyramidnet
from pytorchcv.models.pyramidnet_cifar import get_pyramidnet_cifar
from safetensors.torch import save, save_file

from convsmith import load_model
from convsmith.core.errors import UserError
from tests.support import finish, launch, result_of, roughen, serving

DEPTH_20 = ("model=pyramidnet", "model.depth=20")


def assert_same_logits(peer, network, size):
    images = torch.randn(2, 3, size, size).double()
    torch.testing.assert_close(network.double()(images), peer.double().eval()(images))


def test_torchvisions_resnet50():
    peer = roughen(torchvision.models.resnet50())
    save_file(peer.state_dict(), "w.safetensors")
    assert_same_logits(peer, load_model("w.safetensors"), 96)


@pytest.mark.parametrize(
    ("overrides", "make", "size"),
    [
        (DEPTH_20, lambda: get_pyramidnet_cifar(10, 20, 48, False), 32),
        (["model.depth=29", "data=cifar100"], lambda: get_pyramidnet_cifar(100, 29, 48, True), 32),
        (
            ["model=pyramidnet", "model.depth=18", "model.alpha=40", "data=imagenet"],
            lambda: get_pyramidnet(18, 40),
            224,
        ),
        (["model.depth=50", "model.alpha=48", "data=imagenet"], lambda: get_pyramidnet(50, 48), 224),
    ],
)
def test_pytorchcvs_pyramidnets(overrides, make, size):
    peer = roughen(make())
    torch.save(peer.state_dict(), "w.pth")
    assert_same_logits(peer, load_model("w.pth", *overrides), size)


@pytest.mark.parametrize("bottleneck", [False, True])
def test_the_authors_layout(bottleneck):
    def theirs(name):
        name = re.sub(r"features.stage(\d).unit(\d)", lambda found: f"layer{found[1]}.{int(found[2]) - 1}", name)
        name = re.sub(r"(layer\d.\d).bn\.", rf"\1.bn{3 + bottleneck}.", name)
        name = re.sub(r"body.conv(\d).(conv|bn)", r"\2\1", name)
        name = re.sub(r"features.init_block.(conv|bn)", r"\g<1>1", name)
        return "module." + name.replace("features.post_activ.bn", "bn_final").replace("output", "fc")

    peer = roughen(get_pyramidnet_cifar(10, 20, 48, bottleneck))
    tensors = {theirs(name): value for name, value in peer.state_dict().items() if "num_batches" not in name}
    torch.save({"epoch": 3, "state_dict": tensors}, "best.pth.tar", _use_new_zipfile_serialization=False)
    model = "pyramidnet_bottleneck" if bottleneck else "pyramidnet"
    assert_same_logits(peer, load_model("best.pth.tar", f"model={model}", "model.depth=20"), 32)


def test_a_compiled_networks_prefixes_and_a_true_mismatch():
    peer = roughen(get_pyramidnet_cifar(10, 20, 48, False))
    torch.save({f"_orig_mod.module.{name}": value for name, value in peer.state_dict().items()}, "w.ckpt")
    assert_same_logits(peer, load_model("w.ckpt", *DEPTH_20), 32)
    with pytest.raises(UserError, match=r"stages.0.0.branch.conv1.weight.*\[21, 16, 3, 3\].*\[25, 16, 3, 3\]"):
        load_model("w.ckpt", *DEPTH_20, "model.alpha=84")


def test_no_file_runs_code():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"state_dict": Trap()}, "w.pth")
    with pytest.raises(UserError, match="could run code"):
        load_model("w.pth")
    assert not Path("ran").exists()


def test_a_checkpoints_text_is_not_interpolated(digits_run):
    stored = torch.load(digits_run / "checkpoints/last.ckpt")
    stored["config"]["model"]["name"] = "${oc.env:PATH}"
    torch.save(stored, "w.ckpt")
    assert load_model("w.ckpt").spec.model.name == "${oc.env:PATH}"
    torch.save(stored | {"format_version": 99}, "w.ckpt")
    with pytest.raises(UserError, match="Upgrade"):
        load_model("w.ckpt")


def test_weights_by_name_from_a_hub(digits_run):
    data = save({name: value.contiguous() for name, value in load_model(digits_run).state_dict().items()})

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path == "/owner/net/resolve/main/model.safetensors" else 404)
            for name, value in {"ETag": '"1"', "X-Repo-Commit": "a" * 40, "Content-Length": len(data)}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(data)

    network = "model=pyramidnet", "model.depth=8", "model.alpha=12", "data=digits"
    with serving(Hub) as address:
        hub = {"HF_ENDPOINT": address, "HF_HOME": str(Path("hub").absolute()), "HF_HUB_OFFLINE": "0"}
        finish(launch("task=evaluate", "checkpoint=hf:owner/net", *network, "run_dir=out", **hub))
    assert result_of("out")["top1_error"] == result_of(digits_run)["top1_error"]
