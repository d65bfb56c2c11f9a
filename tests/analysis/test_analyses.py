import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision

from convsmith import create_model, load_model, steerable_basis, to_steerable
from convsmith.data.transforms import Normalize
from tests.support import TINY, call, checkpoint_of, config_of, refuse, result_of, rows_of, succeed


@pytest.mark.slow
def test_filter_energy_against_a_direct_projection_and_an_svd(digits_run):
    succeed("task=filters", f"checkpoint=[{digits_run},{digits_run}/checkpoints/last.ckpt]", "run_dir=out")
    weights = [
        w.reshape(-1, 9).double().numpy() for w in checkpoint_of(digits_run)["state_dict"].values() if w.ndim == 4
    ]
    basis = steerable_basis(3).flatten(1).numpy()
    kept = np.mean([((w @ basis.T) ** 2).sum() / (w**2).sum() for w in weights])
    stacked = np.concatenate([w / np.linalg.norm(w) for w in weights])
    best = (np.linalg.svd(stacked, compute_uv=False)[:6] ** 2).sum() / len(weights)
    (row,) = (r for r in rows_of("out/filters.csv") if (r["layer"], r["sigma"], r["order"]) == ("mean", "1.0", "2"))
    assert (float(row["energy"]), float(row["pca_energy"])) == pytest.approx((kept, best))
    assert Path("out/components_3x3_by_layer.pdf").is_file() and Path("out/energy_3x3.png").is_file()


@pytest.mark.slow
def test_a_dct_heads_fc6_lies_in_its_basis():
    network = "model=pyramidnet", "model.depth=8", "head=dct", "head.order=1", "head.width=8"
    torch.save(create_model("pyramidnet", *network).state_dict(), "w.pth")
    succeed("task=filters", "checkpoint=w.pth", *network, "task.sigmas=1", "run_dir=out")
    energies = [float(row["energy"]) for row in rows_of("out/filters.csv") if row["basis"] == "dct"]
    assert energies[0] < 0.5 and energies[1] == pytest.approx(1)


def test_a_lesion_is_a_branch_of_zeros(digits_run):
    succeed("task=lesion", f"checkpoint={digits_run}", "run_dir=out")
    rows, stored = rows_of("out/lesion.csv"), checkpoint_of(digits_run)
    assert [row["downsamples"] for row in rows] == ["", "False", "True", "True"]
    assert float(rows[0]["top1_error"]) == result_of(digits_run)["top1_error"]
    for name in ("weight", "bias"):
        stored["state_dict"][f"backbone.stages.1.0.branch.bn3.{name}"].zero_()
    torch.save(stored, "cut.ckpt")
    succeed("task=evaluate", "checkpoint=cut.ckpt", "run_dir=cut")
    assert float(rows[2]["loss"]) == pytest.approx(result_of("cut")["loss"])


def test_a_lesion_needs_residual_units():
    torch.save(create_model("vgg_f", "head=linear").state_dict(), "w.pth")
    assert "no residual units" in refuse("task=lesion", "checkpoint=w.pth", "model=vgg_f", "head=linear", "data=digits")


@pytest.mark.slow
def test_compress_projects_and_is_ready_for_fine_tuning(digits_run):
    stale = "task.order=1", "task.batchnorm_images=0"
    assert "not FLOPs" in succeed("task=compress", f"checkpoint={digits_run}", *stale, "run_dir=small")
    expected, images = load_model(digits_run), torch.randn(2, 3, 8, 8)
    expected.backbone.stages = to_steerable(expected.backbone.stages, order=1)
    torch.testing.assert_close(load_model("small")(images), expected(images))
    before, after = rows_of("small/compress.csv")
    assert float(before["top1_error"]) == result_of(digits_run)["top1_error"]
    assert int(after["parameters"]) == sum(parameter.numel() for parameter in expected.parameters())
    succeed("checkpoint=small", *TINY, "run_dir=tuned")
    assert result_of("tuned")["parameters"] == int(after["parameters"])
    assert result_of("tuned")["top1_error"] < float(after["top1_error"])


def test_compress_takes_the_lowest_order_that_keeps_the_energy(digits_run):
    succeed("task=compress", f"checkpoint={digits_run}", "task.energy=0.335", "run_dir=small")
    trained, small = load_model(digits_run).backbone, load_model("small").backbone
    for name, layer in small.steerable_layers():
        conv = trained.get_submodule(name)
        kept = [(to_steerable(conv, order).weight.norm() / conv.weight.norm()) ** 2 for order in range(3)]
        assert layer.order == next(order for order in range(3) if kept[order] >= 0.335)


def test_compress_estimates_batchnorm_on_the_training_images(digits_run):
    for name, count in (("stale", 0), ("fresh", 4096)):
        succeed(
            "task=compress",
            f"checkpoint={digits_run}",
            "task.order=1",
            f"task.batchnorm_images={count}",
            f"run_dir={name}",
        )
    assert result_of("fresh")["loss"] < result_of("stale")["loss"]
    data, stem = config_of(*TINY).data, load_model("fresh").backbone.stem
    train = data.load(training=True).train
    outputs = stem.conv(Normalize(data.mean, data.std)(torch.from_numpy(train.source.pixels[train.rows])))
    torch.testing.assert_close(stem.bn.running_mean, outputs.mean((0, 2, 3)), atol=3e-3, rtol=0)
    torch.testing.assert_close(stem.bn.running_var, outputs.var((0, 2, 3)), atol=0, rtol=1e-2)


def test_compress_says_when_there_are_no_training_images(photos, photos_run):
    shutil.copytree(photos / "val", "only/val")
    code, _, errors = call("task=compress", f"checkpoint={photos_run}", "data.root=only", "run_dir=out")
    assert code == 0 and "keeps its old statistics" in errors
    kept = (load_model(run).backbone.tail.bn.running_mean for run in ("out", photos_run))
    assert torch.equal(*kept)


@pytest.mark.slow
def test_lesions_are_averaged_over_the_seeds_of_a_row(digits_run):
    shutil.copytree(digits_run, "mine/a")
    succeed(*TINY, "seed=1", "run_dir=mine/b"), succeed(*TINY, "recipe.epochs=1", "run_dir=mine/c")
    succeed("task=lesion", "input=mine", "run_dir=out")
    each, means = rows_of("out/lesion.csv"), rows_of("out/lesion_means.csv")
    assert [(row["network"], row["seeds"]) for row in means[::4]] == [
        ("recipe.epochs=2", "2"),
        ("recipe.epochs=1", "1"),
    ]
    assert float(means[2]["top1_mean"]) == pytest.approx(np.mean([float(row["top1_error"]) for row in each[2:8:4]]))


@pytest.mark.slow
def test_filters_of_different_libraries_networks_are_pooled(monkeypatch):
    monkeypatch.setattr("convsmith.tasks.filters.draw_components", lambda *_: None)  # hundreds of tiles
    torch.save(timm.create_model("test_resnet").state_dict(), "timm.pth")
    with torch.device("meta"):
        shapes = torchvision.models.alexnet().state_dict()
    torch.save({name: torch.randn(min(len(t), 256), *t.shape[1:]) for name, t in shapes.items()}, "torchvision.pth")
    out = succeed("task=filters", "checkpoint=[timm.pth,torchvision.pth]", "task.sigmas=1", "run_dir=out")
    assert list(rows_of("out/networks.csv")[1].values()) == ["2: torchvision.pth", "3", "1", "1"]  # as in Table A
    assert "random filters would keep 66.7%" in out and "fc6, 6×6" in out
    for row in (row for row in rows_of("out/filters.csv") if row["layer"] in ("mean", "fc6")):  # they are random
        assert float(row["energy"]) == pytest.approx(float(row["random_energy"]), abs=0.04)


def test_the_chart_of_parameters_has_the_reference_totals():
    succeed("task=parameters", "task.models=[alexnet,vgg16]", "run_dir=out")
    rows = rows_of("out/parameters.csv")
    assert [int(row["total"]) for row in rows] == [60_974_792, 23_472_360, 138_369_960, 32_803_176]
    assert int(rows[0]["head layer 1"]) == 256 * 36 * 4096 + 2 * 4096 and Path("out/parameters.pdf").is_file()


def test_the_three_growth_rules_end_at_one_width():
    succeed("task=widths", "model=pyramidnet", "run_dir=out")
    rows = [[int(value) for value in row.values()] for row in rows_of("out/widths.csv")]
    assert (rows[0], rows[26], rows[-1]) == ([1, 16, 17, 16], [27, 32, 40, 32], [54, 64, 64, 64])
