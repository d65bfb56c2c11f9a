"""make test-slow. Some of these need CONVSMITH_IMAGENET: a folder with ImageNet's flat val/, whole or in part."""

import os
from pathlib import Path

import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file

from convsmith.weights.files import locate
from tests.support import result_of, rows_of, succeed

pytestmark = pytest.mark.slow

PRETRAINED = "hf:timm/resnet50.a1_in1k"


def test_the_first_command_of_the_readme():
    succeed("model=pyramidnet_bottleneck", "data=digits", "run_dir=run")
    assert result_of("run")["top1_error"] <= 3


def test_a_pretrained_resnet50_has_steerable_filters():
    succeed("task=filters", f"checkpoint={PRETRAINED}", "run_dir=out")
    (row,) = (
        r
        for r in rows_of("out/filters.csv")
        if (r["layer"], r["sigma"], r["filters"], r["size"]) == ("mean", "1.0", "6", "3")
    )
    assert (float(row["energy"]), float(row["pca_energy"])) == pytest.approx((0.907, 0.910), abs=5e-4)


@pytest.mark.skipif("CONVSMITH_IMAGENET" not in os.environ, reason="needs CONVSMITH_IMAGENET")
def test_imagenet_errors_are_torchvisions():
    root, peer = Path(os.environ["CONVSMITH_IMAGENET"]), torchvision.models.resnet50().eval()
    peer.load_state_dict(load_file(locate(PRETRAINED)))
    labels = dict(line.split() for line in (root / "val.txt").read_text().splitlines())
    prepare, files = torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms(), list((root / "val").iterdir())
    with torch.no_grad():
        guesses = {file: int(peer(prepare(Image.open(file).convert("RGB"))[None]).argmax()) for file in files}
    by_stem = {Path(name).stem: int(label) for name, label in labels.items()}
    wrong = sum(guess != by_stem[file.stem] for file, guess in guesses.items())
    succeed("task=evaluate", f"checkpoint={PRETRAINED}", f"data.root={root}", "run_dir=out")
    assert result_of("out")["top1_error"] == pytest.approx(100 * wrong / len(files), abs=0.02)
