import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback
from PIL import Image

from convsmith import load_model, train
from tests.support import (
    FOLDER,
    TINY,
    assert_same_run,
    call,
    checkpoint_of,
    config_of,
    make_tree,
    refuse,
    result_of,
    rows_of,
    succeed,
)


def test_the_result_is_the_last_checkpoints(digits_run):
    result, test = result_of(digits_run), config_of(*TINY).data.load(False).test
    images = (torch.tensor(test.source.pixels[test.rows]).permute(0, 3, 1, 2) - 77.9) / 95.9
    network, labels = load_model(digits_run), torch.tensor(test.labels)
    logits = network(images).detach()
    assert result["top1_error"] == pytest.approx(100 * float((logits.argmax(1) != labels).double().mean()))
    assert result["loss"] == pytest.approx(float(F.cross_entropy(logits, labels)), rel=1e-4)
    assert result["parameters"] == sum(parameter.numel() for parameter in network.parameters())
    assert (result["status"], result["epochs"], result["samples"], result["departures"]) == (
        "finished",
        2,
        359,
        ["2 of the recipe's 10 epochs"],
    )
    assert result["top1_error"] < 15 and result["best"]["selected_on"] == "last"
    assert result["provenance"]["versions"]["torch"].startswith(torch.__version__.partition("+")[0])
    assert Image.open(digits_run / "curves.png").width > 500


def test_the_seed_decides_the_weights(digits_run):
    torch.manual_seed(123)
    succeed(*TINY, "seed=0", "run_dir=same"), succeed(*TINY, "seed=1", "run_dir=other")
    assert_same_run(digits_run, "same")
    assert result_of("other")["loss"] != result_of("same")["loss"]


def test_evaluate_repeats_the_result_and_takes_other_sizes(digits_run):
    succeed("task=evaluate", f"checkpoint={digits_run}", "data.extra_test_sizes=[12]", "run_dir=a")
    succeed("task=evaluate", f"checkpoint={digits_run}", "data.image_size=12", "run_dir=b")
    for key in ("top1_error", "top5_error", "loss", "samples", "epochs", "parameters"):
        assert result_of("a")[key] == pytest.approx(result_of(digits_run)[key])
    assert result_of("b")["loss"] == result_of("a")["other_sizes"]["12"]["loss"] != result_of("a")["loss"]


def test_a_validation_split_chooses_the_best_epoch():
    succeed(*TINY, "data.val_fraction=0.1", "recipe.epochs=3", "run_dir=run")
    result, rows = result_of("run"), rows_of("run/metrics.csv")
    assert int(rows[0]["train_samples"]) + result["validation"]["samples"] == 1438
    best = min(rows, key=lambda row: float(row["val_top1_error"]))
    assert (result["best"]["selected_on"], result["best"]["epoch"]) == ("validation", int(best["epoch"]))
    assert checkpoint_of("run", "best")["position"]["epoch"] == int(best["epoch"])
    assert checkpoint_of("run")["position"]["epoch"] == 3


@pytest.mark.parametrize("task", ["train", "evaluate", "compress"])
def test_a_run_is_never_overwritten(digits_run, task):
    assert "already holds a run" in refuse(f"task={task}", f"checkpoint={digits_run}", f"run_dir={digits_run}")


class Sabotage(Callback):
    def __init__(self, step, fault):
        self.step, self.fault = step, fault

    def on_train_batch_start(self, trainer, module, *_):
        if trainer.global_step == self.step:
            self.fault(module)


@pytest.mark.parametrize("step", [30, 45])
def test_nan_fails_the_run_and_keeps_the_last_good_checkpoint(step):
    poison = Sabotage(step, lambda module: module.network.head.classifier.weight.data.fill_(torch.nan))
    with pytest.raises(ValueError, match="NaN"):
        train(*TINY, "run_dir=run", callbacks=[poison])
    assert (result_of("run")["status"], result_of("run")["epochs"]) == ("failed", 1)
    assert all(tensor.isfinite().all() for tensor in checkpoint_of("run")["state_dict"].values())


def test_running_out_of_memory_names_the_remedies():
    with pytest.raises(ValueError, match=r"trainer\.activation_checkpointing.*trainer\.accumulate"):
        train(*TINY, callbacks=[Sabotage(0, lambda _: torch.empty(2**60, dtype=torch.uint8))])


def test_epochs_added_to_a_cosine_run_are_a_new_cycle(digits_run):
    shutil.copytree(digits_run, "run")
    (
        succeed("resume=run", "recipe.epochs=3", "trainer.accumulate=2", "trainer.log_every_n_steps=1"),
        succeed("resume=run", "recipe.epochs=4"),
    )
    rows, result = rows_of("run/metrics.csv"), result_of("run")
    assert rows[:2] == rows_of(digits_run / "metrics.csv")
    rates = {int(row["step"]): float(row["value"]) for row in rows_of("run/log.csv") if row["metric"] == "trainer/lr"}
    assert max(rates[step] for step in range(46, 69)) == 0.05 and rates[68] < 0.001
    assert [rates[step] for step in range(46, 69)] == [rates[step] for step in range(69, 92)]
    assert (result["epochs"], result["schedule_epochs"], result["batchnorm_images"]) == (4, 2, [64, 32])
    assert result["earlier_provenance"][0] == result_of(digits_run)["provenance"]
    assert "finished already" in succeed("resume=run") and result_of("run") == result


def test_a_short_last_batch_takes_fewer_passes():
    succeed(
        *TINY,
        "recipe.epochs=1",
        "recipe.batch_size=6",
        "data.val_fraction=0.99",
        "trainer.accumulate=3",
        "run_dir=run",
    )
    assert checkpoint_of("run")["state_dict"]["backbone.stem.bn.num_batches_tracked"] == 3 + 2  # of 6 images, then 4


@pytest.mark.parametrize("change", ["recipe.lr=0.3", "model.depth=14", "seed=1", "recipe.epochs=1", "head=fc"])
def test_resume_refuses_another_method_by_name(digits_run, change):
    assert f"cannot change {change.partition('=')[0]}" in refuse(f"resume={digits_run}", change)


def test_resume_refuses_other_images():
    make_tree("tree"), succeed(*FOLDER, "data.root=tree", "recipe.epochs=1", "run_dir=run")
    Path("tree").rename("moved")
    succeed("resume=run", "recipe.epochs=2", "data.root=moved")
    Path("moved/train/red/0.jpg").unlink()
    assert "not the ones" in refuse("resume=run", "recipe.epochs=3")


@pytest.mark.parametrize("damage", ["cut", "flipped", "missing"])
def test_a_damaged_checkpoint_is_an_error_and_never_a_fresh_run(digits_run, damage):
    path = Path(shutil.copytree(digits_run, "run"), "checkpoints/last.ckpt")
    data = path.read_bytes()
    middle = len(data) // 2
    path.write_bytes(data[:middle] + (bytes(2000) + data[middle + 2000 :] if damage == "flipped" else b""))
    if damage == "missing":
        path.unlink()
    assert "last.ckpt" in refuse("resume=run")
    assert result_of("run") == result_of(digits_run)


def test_an_unwritable_folder_is_an_error_before_training():
    Path("file").touch()
    code, out, errors = call(*TINY, "run_dir=file/run")
    assert code == 1 and "Cannot write" in errors and "Epoch" not in out


def test_fine_tuning_starts_from_the_weights_and_says_what_is_new(digits_run, photos):
    overrides = "data=folder", f"data.root={photos}", "data.workers=0", "recipe.lr=0", "recipe.epochs=1"
    assert "a new classifier for 3 classes" in succeed(f"checkpoint={digits_run}", *overrides, "run_dir=run")
    name = "backbone.stages.1.0.branch.conv1.weight"
    assert torch.equal(checkpoint_of("run")["state_dict"][name], checkpoint_of(digits_run)["state_dict"][name])
    assert checkpoint_of("run")["classes"] == ["blue", "green", "red"]


def test_without_validation_images_the_best_checkpoint_is_the_last():
    worsen = Sabotage(45, lambda module: module.network.head.classifier.weight.data.neg_())
    result = train(*TINY, "run_dir=run", callbacks=[worsen])
    assert result.top1_error > float(rows_of("run/metrics.csv")[0]["test_top1_error"])
    assert (result.best.epoch, result.best.top1_error) == (2, result.top1_error)
    torch.testing.assert_close(checkpoint_of("run", "best")["state_dict"], checkpoint_of("run")["state_dict"])


def test_an_evaluation_keeps_its_runs_seed_and_departures_and_says_if_it_was_unfinished():
    with pytest.raises(ZeroDivisionError):
        overrides = *TINY, "seed=3", "trainer.limit_train_batches=2", "run_dir=run"
        train(*overrides, callbacks=[Sabotage(3, lambda _: 1 / 0)])
    assert "unfinished" in succeed("task=evaluate", "checkpoint=run", "data=digits", "run_dir=out")
    unfinished = "the run was unfinished at this checkpoint, with 1 of 2 epochs"
    assert (result_of("out")["seed"], result_of("out")["departures"]) == (
        3,
        [*result_of("run")["departures"], unfinished],
    )


def test_the_weight_average_keeps_up_with_a_short_run():
    plain, averaged = train(*TINY, "recipe.epochs=4"), train(*TINY, "recipe.epochs=4", "recipe.ema=0.999")
    assert averaged.top1_error < plain.top1_error + 2


def test_a_key_that_was_added_can_be_typed_again_on_resuming():
    network = "model=torchvision", "model.arch=resnet18", "+model.args.zero_init_residual=true"
    command = *network, "data=digits", "recipe.epochs=1", "trainer.limit_train_batches=1", "trainer.accelerator=cpu"
    succeed(*command, "run_dir=run")
    assert "has finished already" in succeed(*command, "resume=run")
