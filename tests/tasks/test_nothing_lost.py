"""No task writes over a file that is not its own, and a mishap leaves a run that can go on."""

import multiprocessing
import os
import shlex
import shutil
import signal
import warnings
from pathlib import Path

import pytest
import yaml
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from convsmith import train
from convsmith.core import figures
from tests.support import FOLDER, TINY, At, assert_same_run, call, make_tree, refuse, result_of, rows_of, succeed

SHORT = (*TINY, "trainer.limit_train_batches=2")


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("task=report input=RUN", "report.tex"),
        ("task=summary", "summary.csv"),
        ("task=check_data data=digits", "classes.csv"),
        ("task=export checkpoint=RUN task.formats=safetensors", "model.json"),
        ("task=filters checkpoint=RUN", "energy_3x3.pdf"),
        ("task=lesion checkpoint=RUN", "lesion.csv"),
        ("task=compress checkpoint=RUN", "layers.csv"),
        ("task=benchmark", "benchmark.json"),
        ("data=digits", "curves.png"),
        ("-m data=digits seed=0,1", "summary.csv"),
        ("task=sweep experiment=cifar10_small", "experiment.yaml"),
    ],
)
def test_a_users_own_file_is_never_replaced(digits_run, command, file):
    Path("out").mkdir(), Path("out", file).write_text("mine")
    assert file in refuse(*command.replace("RUN", str(digits_run)).split(), "run_dir=out")
    assert snapshot("out") == {Path(file): b"mine"}


def test_a_task_replaces_what_it_wrote_for_the_same_input_alone(digits_run):
    shutil.copytree(digits_run, "sweep/a")
    succeed("task=report", "input=sweep"), Path("sweep").rename("moved"), succeed("task=report", "input=moved")
    assert "report." in refuse("task=report", f"input={digits_run}", "run_dir=moved/report")
    Path("moved/report/report.tex").write_text("edited")
    assert "report.tex" in refuse("task=report", "input=moved")
    succeed("task=summary", *TINY, "run_dir=out"), succeed("task=summary", *TINY, "run_dir=out")
    assert "summary.csv" in refuse("task=summary", *TINY, "model.alpha=24", "run_dir=out")


@pytest.mark.slow
def test_both_formats_of_one_network_share_a_folder(digits_run):
    for kind in ("safetensors", "onnx"):
        succeed("task=export", f"checkpoint={digits_run}", f"task.formats={kind}", "run_dir=out")
    assert len(snapshot("out")) == 3


@pytest.mark.parametrize("mishap", [shutil.rmtree, lambda folder: os.rename(folder, "moved")])
def test_a_run_whose_folder_is_taken_away_writes_no_more(digits_run, mishap):
    def replace_folder(_):
        mishap("run")
        shutil.copytree(digits_run, "run")

    with pytest.raises(ValueError, match="moved or deleted"):
        train(*TINY, "seed=1", "run_dir=run", callbacks=[At(30, replace_folder)])
    assert snapshot("run") == snapshot(digits_run)
    if Path("moved").exists():
        assert train("resume=moved").epochs == 2


def test_a_failed_attempt_to_add_epochs_leaves_the_run_finished(digits_run):
    shutil.copytree(digits_run, "run")
    with pytest.raises(ZeroDivisionError):
        train("resume=run", "recipe.epochs=4", callbacks=[At(48, lambda _: 1 / 0)])
    assert snapshot("run") == snapshot(digits_run)


@pytest.mark.parametrize(("key", "value"), [("lr", 0.5), ("epochs", 3)])
def test_resume_refuses_a_hand_edited_config(digits_run, key, value):
    file = Path(shutil.copytree(digits_run, "run"), "config.yaml")
    config = yaml.safe_load(file.read_text())
    config["recipe"][key] = value
    file.write_text(yaml.safe_dump(config))
    assert f"cannot change recipe.{key}" in refuse("resume=run")


def empty_files(folder):
    for file in Path(folder).iterdir():
        file.write_bytes(b"")


@pytest.mark.parametrize(("mishap", "named"), [(shutil.rmtree, "cannot be opened"), (empty_files, "More than 1%")])
def test_losing_a_class_stops_the_run_so_that_it_resumes_exactly(photos, photos_run, mishap, named):
    shutil.copytree(photos, "tree")
    with pytest.raises(ValueError, match=named):
        train(*FOLDER, "data.root=tree", "run_dir=run", callbacks=[At(6, lambda _: mishap("tree/train/red"))])
    assert result_of("run")["status"] == "interrupted"
    shutil.copytree(photos, "tree", dirs_exist_ok=True)
    assert train("resume=run").skipped_images == 0
    assert_same_run("run", photos_run)


def test_many_unreadable_images_can_be_accepted_on_resuming():
    (make_tree("tree") / "train/red/0.jpg").write_bytes(b"")
    assert "data.max_unreadable" in refuse(*FOLDER, "data.root=tree", "recipe.epochs=1", "run_dir=run")
    assert train("resume=run", "data.max_unreadable=0.05").skipped_images == 1


def test_a_killed_loader_worker_stops_the_run_with_a_message(photos, photos_run):
    others = set(multiprocessing.active_children())

    def kill_a_worker(_):
        os.kill((set(multiprocessing.active_children()) - others).pop().pid, signal.SIGKILL)

    with pytest.raises(ValueError, match="loader worker was killed"):
        train(*FOLDER, f"data.root={photos}", "data.workers=2", "run_dir=run", callbacks=[At(6, kill_a_worker)])
    assert result_of("run")["status"] == "interrupted"
    train("resume=run")
    assert_same_run("run", photos_run)


def test_a_sweeps_folder_is_taken_and_printed_as_text(monkeypatch):
    Path("a${seed}").mkdir()
    folder = Path("a${seed}/b,c $(d)").absolute()
    sweep = "-m", *SHORT, "seed=0,1", f"run_dir={folder}"
    with monkeypatch.context() as patch:
        patch.setattr("convsmith.sweeps.multirun.run_jobs", lambda _: signal.raise_signal(signal.SIGINT))
        code, out, _ = call(*sweep)
    assert code == 130 and shlex.split(out.splitlines()[-1])[-1] == sweep[-1]
    succeed(*sweep)
    assert [row["status"] for row in rows_of(folder / "summary.csv")] == ["finished"] * 2
    assert [path.name for path in Path().glob("[!.]*")] == ["a${seed}"]


@pytest.mark.draws
def test_figures_use_an_installed_font_for_chinese(monkeypatch):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0)), pen.lineTo((400, 700)), pen.lineTo((800, 0)), pen.closePath()
    font = FontBuilder(1000)
    font.setupGlyphOrder([".notdef", "cat"]), font.setupCharacterMap({ord("猫"): "cat"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "cat": pen.glyph()})
    font.setupHorizontalMetrics({".notdef": (800, 0), "cat": (800, 0)}), font.setupHorizontalHeader(ascent=800)
    font.setupNameTable({"familyName": "One Cat", "styleName": "Regular"}), font.setupOS2(), font.setupPost()
    font.save("cat.ttf")
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: [str(Path("cat.ttf").absolute())])
    figures._installed_fonts.cache_clear()
    with warnings.catch_warnings(action="error"), figures.figure(Path("x.png"), 2, 2) as canvas:
        canvas.suptitle("a 猫")
    assert Path("x.pdf").read_bytes().count(b"/FontFile2") == 2
