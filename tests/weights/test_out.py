import json
from pathlib import Path

import onnxruntime
import pytest
import torch

from convsmith import load_model
from tests.support import COLORS, FOLDER, TINY, call, make_tree, picture, refuse, rows_of, succeed


def test_predict_names_the_classes_and_goes_past_an_unreadable_file(photos_run):
    Path("new/more").mkdir(parents=True)
    picture(COLORS["red"]).save("new/=1+1.png"), picture(COLORS["green"]).save("new/more/b.JPG")
    Path("new/empty.jpg").touch()
    code, out, errors = call("task=predict", f"checkpoint={photos_run}", "input=new", "run_dir=out")
    rows = rows_of("out/predictions.csv")
    assert code == 0 and "empty.jpg" in errors and "green" in out
    assert [(row["file"], row["class_1"]) for row in rows] == [("'=1+1.png", "red"), ("more/b.JPG", "green")]
    assert sum(float(rows[0][f"probability_{number}"]) for number in (1, 2, 3)) == pytest.approx(1, abs=1e-5)
    assert "could be read" in refuse("task=predict", f"checkpoint={photos_run}", "input=new/empty.jpg")


def test_class_names_stay_text():
    make_tree("tree", classes={"=cmd()": COLORS["red"], "$x_{": COLORS["blue"]})
    succeed(*FOLDER, "data.root=tree", "run_dir=run"), succeed("task=check_data", *FOLDER, "data.root=tree")
    succeed("task=predict", "checkpoint=run", "input=tree/val/=cmd()/0.jpg", "run_dir=out")
    assert rows_of("out/predictions.csv")[0]["class_1"] == "'=cmd()"


def test_safetensors_stand_alone_and_hold_no_private_path(photos_run, photos):
    succeed("task=export", f"checkpoint={photos_run}", "task.formats=safetensors", "run_dir=out")
    images = torch.randn(2, 3, 16, 16)
    assert torch.equal(load_model("out/model.safetensors")(images), load_model(photos_run)(images))
    assert str(photos.parent).encode() not in Path("out/model.safetensors").read_bytes()
    assert json.loads(Path("out/model.json").read_text())["class_names"] == list(COLORS)
    assert " red " in succeed("task=predict", "checkpoint=out", f"input={photos}/val/red/0.jpg", "task.top=1")
    assert "exists already" in refuse("task=export", f"checkpoint={photos_run}", "run_dir=out")


@pytest.mark.parametrize("head", ["dct", "bow_max"])
def test_onnx_has_a_dynamic_batch_and_folded_filters(head):
    settings = (
        "conv=steerable",
        f"head={head}",
        "head.width=16",
        "recipe.shakedrop=0.5",
        "trainer.limit_train_batches=2",
    )
    succeed(*TINY, *settings, "run_dir=run"), succeed("task=export", "checkpoint=run", "run_dir=out")
    images = torch.randn(5, 3, 8, 8)
    (logits,) = onnxruntime.InferenceSession("out/model.onnx").run(None, {"images": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), load_model("run")(images), atol=1e-4, rtol=1e-4)
    assert b".coefficients" not in Path("out/model.onnx").read_bytes()
