import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import convsmith
from tests.support import FOLDER, TINY, checkpoint_of, make_tree, refuse, result_of, roughen, succeed

STUDENT = (*TINY, "model.alpha=4", "trainer.limit_train_batches=2", "loss=distillation")


def test_the_loss_is_hintons_on_the_teachers_own_preprocessing():
    other_input = "data.image_size=12", "data.mean=[10,20,30]", "data.std=[50,60,70]"
    succeed(*TINY, *other_input, "recipe.epochs=1", "trainer.limit_train_batches=2", "run_dir=teacher")
    module, _ = convsmith.configure(*STUDENT, "loss.teacher=teacher", "loss.weight=0.7", "loss.temperature=3")
    pixels, labels, logits = 255 * torch.rand(4, 3, 8, 8), torch.arange(4), torch.randn(4, 10, requires_grad=True)

    mean, std = torch.tensor([[10.0, 20, 30], [50, 60, 70]])[..., None, None]
    taught = convsmith.load_model("teacher")((F.interpolate(pixels, 12, mode="bilinear") - mean) / std)
    soft = (taught / 3).softmax(1)
    divergence = (soft * (soft / (logits / 3).softmax(1)).log()).sum()
    expected = 0.3 * F.cross_entropy(logits, labels, reduction="sum") + 0.7 * 9 * divergence
    found = module.objective.summed_loss(None, (logits, None), (pixels - 77.9) / 95.9, labels, 0)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_the_teacher_is_known_by_content_and_never_saved_again(digits_run):
    shutil.copy(digits_run / "checkpoints/last.ckpt", "teacher.ckpt")
    succeed(*STUDENT, "loss.teacher=teacher.ckpt", "run_dir=run")
    assert checkpoint_of("run")["other_state"] == {}
    Path("teacher.ckpt").rename("moved.ckpt")
    succeed("task=export", "checkpoint=run", "task.formats=safetensors", "run_dir=export")
    assert "teacher.ckpt" not in Path("export/model.json").read_text()
    assert not convsmith.ClassifierModule.load_from_checkpoint("run").training
    other = f"loss.teacher={digits_run}/checkpoints/best.ckpt"
    assert "not the teacher" in refuse("resume=run", "recipe.epochs=3", other)
    succeed("resume=run", "recipe.epochs=3", "loss.teacher=moved.ckpt")


@pytest.mark.slow
def test_another_projects_weights_teach_once_their_network_is_named():
    import timm

    torch.save(roughen(timm.create_model("test_resnet", num_classes=10)).state_dict(), "w.pth")
    named = "loss.teacher_overrides=['model=timm','model.arch=test_resnet']"
    succeed(*STUDENT, "loss.teacher=w.pth", named, "run_dir=run")
    assert "plugins" in refuse(*STUDENT, "loss.teacher=w.pth", "loss.teacher_overrides=['plugins=x.py']")


def test_a_teacher_must_be_named_and_have_the_same_classes(photos_run):
    assert "needs loss.teacher=" in refuse(*STUDENT)
    assert "other classes" in refuse(*STUDENT, f"loss.teacher={photos_run}")
    make_tree("other", classes=dict.fromkeys("abc", (9, 9, 9)) | {"b": (99, 9, 9), "c": (9, 99, 9)})
    assert "blue" in refuse(*FOLDER, "data.root=other", "loss=distillation", f"loss.teacher={photos_run}")
    assert not Path("runs").exists()


def test_what_the_teacher_learned_from_is_never_scored():
    make_tree("photos", [("", 20)])
    short = *FOLDER, "data.root=photos", "recipe.epochs=1", "data.test_fraction=0.5"
    succeed(*short, "run_dir=teacher")
    succeed(*short, "data.split_seed=1", "loss=distillation", "loss.teacher=teacher", "run_dir=run")
    learned = set(checkpoint_of("teacher")["ImageDataModule"]["seen"]["train"].tolist())
    learned |= set(checkpoint_of("run")["ImageDataModule"]["seen"]["train"].tolist())
    succeed("task=evaluate", "checkpoint=run", "run_dir=out")
    assert result_of("run")["samples"] == result_of("out")["samples"] == 60 - len(learned) < 30
    assert result_of("run")["left_out_images"] == pytest.approx(30 - result_of("run")["samples"])


def test_validation_leaves_out_what_the_teacher_learned_from(digits_run):
    succeed(*TINY, "trainer.limit_train_batches=1", "data.val_fraction=0.1", "run_dir=teacher")
    succeed(*STUDENT, "loss.teacher=teacher", "data.val_fraction=0.3", "run_dir=run")
    assert result_of("run")["validation"]["samples"] == result_of("teacher")["validation"]["samples"]
    succeed("resume=run", "recipe.epochs=3")
    assert "could serve for validation" in refuse(*STUDENT, f"loss.teacher={digits_run}", "data.val_fraction=0.3")
