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

from convsmith import configure, load_model
from convsmith.core.messages import UserError
from convsmith.weights.files import locate
from tests.support import SMALL, config_of, finish, launch, result_of, roughen, serving, succeed

DEPTH_20 = ("model=pyramidnet", "model.depth=20")
STANDING_STILL = ("recipe.epochs=1", "trainer.limit_train_batches=1", "recipe.lr=0")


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


@pytest.mark.slow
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
        finish(launch("task=evaluate", "checkpoint=hf:owner/net", *network, "run_dir=out", fresh=True, **hub))
    assert result_of("out")["top1_error"] == result_of(digits_run)["top1_error"]


@pytest.mark.parametrize("prefix", ["backbone.", "module.encoder_q.", "model.net."])
def test_any_prefix_is_dropped(prefix):
    peer = roughen(get_pyramidnet_cifar(10, 20, 48, False))
    tensors = {prefix + name: value for name, value in peer.state_dict().items()}
    torch.save({"state_dict": tensors | {"queue": torch.ones(3, 3)}}, "w.pth")
    assert_same_logits(peer, load_model("w.pth", *DEPTH_20), 32)


@pytest.mark.parametrize("nested", [True, False])
def test_plain_and_averaged_weights_in_one_file_need_a_choice(nested):
    plain, averaged = (roughen(get_pyramidnet_cifar(10, 20, 48, False)) for _ in range(2))
    stored = {"model": plain.state_dict(), "model_ema": {f"module.{k}": v for k, v in averaged.state_dict().items()}}
    flat = {f"{key}.{name}": value for key, tensors in stored.items() for name, value in tensors.items()}
    torch.save(stored if nested else {"state_dict": flat}, "w.pth")
    with pytest.raises(UserError, match=r"model_ema.*checkpoint_key="):
        load_model("w.pth", *DEPTH_20)
    assert_same_logits(plain, load_model("w.pth", *DEPTH_20, "checkpoint_key=model"), 32)
    assert_same_logits(averaged, load_model("w.pth", *DEPTH_20, "checkpoint_key=model_ema"), 32)


@pytest.mark.slow
def test_imagenet_weights_keep_their_stem_on_small_images():
    peer = roughen(get_pyramidnet(18, 8))
    torch.save(peer.state_dict(), "w.pth")
    network = "model=pyramidnet", "model.depth=18", "model.alpha=8", "data=digits"
    succeed("checkpoint=w.pth", *network, *STANDING_STILL, "run_dir=run")
    assert torch.equal(load_model("run").backbone.stem.conv.weight, peer.features.init_block.conv.weight)


def test_a_small_network_stays_small_on_large_images(digits_run):
    tuned, _ = configure(f"checkpoint={digits_run}", "data.image_size=96")
    images = torch.randn(2, 3, 96, 96)
    assert torch.equal(tuned.eval()(images), load_model(digits_run)(images))


@pytest.mark.parametrize(
    "network",
    [
        SMALL,
        (*SMALL, "model.final_bn=false", "conv=steerable"),
        ("model=resnet50_f", "model.stages=[{units:2,width:4,paths:[[3,1],[5,0.5]]}]", "head=linear"),
    ],
    ids=["pyramid", "without final bn", "resnet"],
)
@pytest.mark.slow
def test_a_shakedrop_network_is_the_same_under_any_recipe(network):
    succeed(
        *network,
        "data=digits",
        "recipe.shakedrop=0.5",
        "recipe.epochs=1",
        "trainer.limit_train_batches=3",
        "run_dir=run",
    )
    images = torch.randn(2, 3, 8, 8)
    expected = load_model("run")(images)
    assert torch.equal(load_model("run", "recipe=digits", "data=digits")(images), expected)
    for recipe in ("recipe.shakedrop=0", "recipe.shakedrop=0.2"):
        torch.testing.assert_close(configure("checkpoint=run", recipe)[0].eval()(images), expected)


def test_a_checkpoint_chooses_no_download_and_no_folder(digits_run):
    stored = torch.load(digits_run / "checkpoints/last.ckpt")
    theirs = config_of("data.url=http://127.0.0.1:9/theirs", "data.md5=ff", "data.root=theirs").plain()["data"]
    stored["config"]["data"] = theirs
    torch.save(stored, "w.ckpt")
    ours = config_of().data
    for task in ("evaluate", "train"):
        data = config_of(f"task={task}", "checkpoint=w.ckpt").data
        assert (data.url, data.md5, data.root) == (ours.url, ours.md5, ours.root)


def test_a_cached_model_without_safetensors_is_found_offline(monkeypatch):
    repository, commit = Path("hub/models--owner--name").absolute(), "0" * 40
    (repository / "snapshots" / commit).mkdir(parents=True), (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    (repository / "snapshots" / commit / "pytorch_model.bin").touch()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert locate("hf:owner/name").name == "pytorch_model.bin"
    with pytest.raises(ValueError, match="Cannot fetch"):
        locate("hf:owner/other")
