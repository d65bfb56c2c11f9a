"""Errors by class, features, heatmaps and words, each against the plain computation."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, recall_score

import convsmith
from convsmith.analysis.evidence import find_evidence
from convsmith.core.messages import UserError
from convsmith.evaluation.error_files import draw_confusion
from convsmith.evaluation.metrics import Predictions
from tests.support import COLORS, FOLDER, make_tree, picture, refuse, result_of, roughen, rows_of, succeed

pytestmark = pytest.mark.draws


@pytest.fixture(scope="module")
def run(once):
    """A BoW network that knows the colours. Most of its test images are filed under the wrong one."""

    def train(folder):
        photos = make_tree(folder / "photos")
        for number in range(12):
            picture(COLORS["blue"], 50 + number).save(photos / f"val/red/blue{number}.png")
        head = "head=dense_bow_avg", "head.words=12", "head.width=8"
        out = succeed(*FOLDER, *head, f"data.root={photos}", "recipe.lr=0.1", f"run_dir={folder / 'run'}")
        (folder / "out.txt").write_text(out)

    return once("misfiled", train) / "run"


def inputs_of(run, files):
    transform = convsmith.load_transform(run)
    return torch.stack([transform(Image.open(file)) for file in files])


def test_a_run_says_what_went_wrong(run):
    rows, result = rows_of(run / "predictions.csv"), result_of(run)
    shares = convsmith.load_model(run)(
        inputs_of(run, [run.parent / "photos/val" / row["file"] for row in rows])
    ).softmax(1)
    labels, taken = [row["file"].partition("/")[0] for row in rows], [sorted(COLORS)[i] for i in shares.argmax(1)]
    assert [(row["label"], row["class_1"]) for row in rows] == list(zip(labels, taken, strict=True))
    assert [float(row["probability_1"]) for row in rows] == pytest.approx(shares.amax(1).tolist(), abs=1e-5)
    per_class = rows_of(run / "per_class.csv")
    assert [(row["class"], row["samples"]) for row in per_class] == [("blue", "3"), ("green", "3"), ("red", "15")]
    assert [float(row["top1_error"]) for row in per_class] == pytest.approx(
        100 - 100 * recall_score(labels, taken, average=None)
    )
    assert result["mean_class_error"] == pytest.approx(100 - 100 * balanced_accuracy_score(labels, taken))
    assert result["guessing_error"] == pytest.approx(100 * 6 / 21)
    assert all(Image.open(run / name).width > 400 for name in ("confusion.png", "mistakes.png"))
    out = (run.parent / "out.txt").read_text()
    assert "no better than always guessing the commonest class, 'red'" in out and "15 of the 21 images to 'blue'" in out


def test_evaluations_and_reports_say_so_too(run):
    assert "no better than always guessing" in succeed("task=evaluate", f"checkpoint={run}", "run_dir=again")
    assert all(rows_of(f"again/{name}") == rows_of(run / name) for name in ("per_class.csv", "predictions.csv"))
    report = succeed("task=report", "input=again", "run_dir=report")
    assert "no better than always guessing" in report and "Mean class error" in report


def test_a_thousand_classes_get_a_figure_of_the_same_size_as_forty():
    for count in (40, 1000):
        labels = np.arange(5 * count) % count
        predictions = Predictions(labels, np.where(labels % 7, labels, 0), np.ones(len(labels)))
        draw_confusion(Path(f"{count}.png"), predictions, [f"$class {label}" for label in range(count)])
    assert Image.open("40.png").size == Image.open("1000.png").size


def test_features_are_what_the_classifier_reads(run):
    succeed("task=features", f"checkpoint={run}", "run_dir=out")
    found, network = np.load("out/features.npz"), convsmith.load_model(run)
    assert [name.partition("/")[0] for name in found["files"]] == found["classes"][found["labels"]].tolist()
    folders = np.where(found["splits"] == "train", "train", "val")
    files = [run.parent / "photos" / folder / name for folder, name in zip(folders, found["files"], strict=True)]
    assert len(set(files)) == 54
    logits = network.head.classifier(torch.from_numpy(found["features"]))
    torch.testing.assert_close(logits, network(inputs_of(run, files)), atol=1e-4, rtol=1e-4)
    assert "exists already" in refuse("task=features", f"checkpoint={run}", "run_dir=out")


@pytest.mark.parametrize("model", [("pyramidnet", "model.depth=8"), ("timm", "model.arch=test_resnet")])
def test_evidence_is_the_class_activation_map(model):
    network = roughen(convsmith.create_model(*model)).eval()
    images = torch.randn(2, 3, 96, 96)
    classes = network(images).argmax(1)
    if model[0] == "timm":
        features, weights = network.backbone.module.forward_features(images), network.backbone.module.fc.weight
    else:
        features, weights = network.backbone(images), network.head.classifier.weight
    expected = torch.einsum("nchw,nc->nhw", features, weights[classes]) / features.shape[2] ** 2
    torch.testing.assert_close(find_evidence(network, images).maps, expected)


def test_a_transformer_has_no_map():
    network = convsmith.create_model("timm", "model.arch=test_vit").eval()
    with pytest.raises(UserError, match="feature map"):
        find_evidence(network, torch.randn(1, 3, 32, 32))


def test_heatmaps_and_words_of_several_inputs(run):
    photos = run.parent / "photos"
    given = f"input=[{photos}/train/blue,{photos}/val/green/0.jpg,{photos}/train/blue/0.jpg]"
    succeed("task=predict", f"checkpoint={run}", given, "task.heatmaps=true", "run_dir=out")
    rows = rows_of("out/predictions.csv")
    assert len(rows) == len({row["heatmap"] for row in rows}) == 12
    assert all(Image.open(Path("out", row["heatmap"])).size == (224, 224) for row in rows)
    assert sorted(path.name for path in Path("out/words").iterdir()) == ["0_blue.png", "1_green.png"]

    network, files = convsmith.load_model(run), [row["file"] for row in rows]
    words = network.head.words(network.backbone(inputs_of(run, [photos / file for file in files])))
    first = rows_of("out/words.csv")[0]
    of_word = words[:, int(first["word"])]
    assert of_word[files.index(first["file"]), int(first["row"]), int(first["column"])] == of_word.max()
    assert "holds a run" in refuse("task=predict", f"checkpoint={run}", given, f"run_dir={run}")


def test_a_run_that_died_after_its_last_checkpoint_still_gets_its_files(run):
    shutil.copytree(run, "copy")
    for name in ("result.json", "predictions.csv"):
        Path("copy", name).unlink()
    succeed("resume=copy")
    assert rows_of("copy/predictions.csv") == rows_of(run / "predictions.csv")
