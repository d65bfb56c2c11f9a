from pathlib import Path

import numpy as np
import pytest
import torch

from convsmith import create_model, load_model, steerable_basis, to_steerable
from tests.support import TINY, checkpoint_of, refuse, result_of, rows_of, succeed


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


def test_compress_projects_and_is_ready_for_fine_tuning(digits_run):
    assert "not FLOPs" in succeed("task=compress", f"checkpoint={digits_run}", "task.order=1", "run_dir=small")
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
