import tarfile
from pathlib import Path

import numpy as np
import pytest

from tests.support import FOLDER, config_of, make_tree, picture, refuse, result_of, succeed

PACK = ("task=pack", "data=folder", "data.root=tree", "task.size=24", "task.shard_images=10", "run_dir=pack")


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*.*")}


def test_a_pack_holds_the_same_images_and_a_result_says_so():
    before = snapshot(make_tree("tree"))
    succeed(*PACK)
    assert snapshot("tree") == before
    source, packed = (config_of("data=folder", f"data.root={root}").data.load(True) for root in ("tree", "pack"))
    assert (packed.classes, packed.train.fingerprint()) == (source.classes, source.train.fingerprint())
    for index in range(len(source.train)):
        np.testing.assert_allclose(packed.train.open(index), source.train.open(index).resize((32, 24)), atol=25)
    with tarfile.open("pack/train-00000.tar") as tar:
        assert len(tar.getnames()) == 10
    succeed(*FOLDER, "data.root=pack", "run_dir=run")
    assert result_of("run")["packed_data"] and result_of("run")["top1_error"] == 0


def test_packing_goes_on_where_it_stopped():
    make_tree("tree"), succeed(*PACK)
    whole = snapshot("pack")
    Path("pack/train-00002.tar").write_bytes(b"cut short")
    assert "train-00002.tar" in refuse(*FOLDER, "data.root=pack")
    succeed(*PACK)
    again = snapshot("pack")
    assert again[Path("pack/train-00001.tar")] == whole[Path("pack/train-00001.tar")]
    assert again[Path("pack/train-00002.tar")][0] == whole[Path("pack/train-00002.tar")][0]


def test_it_writes_neither_among_the_images_nor_over_another_pack():
    make_tree("tree"), succeed(*PACK)
    assert "inside data.root" in refuse(*PACK, "run_dir=tree/train/pack")
    assert "size 24" in refuse(*PACK, "task.size=20")


def test_other_pixels_under_the_same_names_are_other_images():
    make_tree("tree"), succeed(*PACK)
    before = snapshot("pack")
    picture((1, 2, 3)).save("tree/train/red/0.jpg")
    assert "other images" in refuse(*PACK) and snapshot("pack") == before


@pytest.mark.parametrize("file", ["train-00001.tar", "test-00000.tar", "train-00001.json", "pack.json"])
def test_damage_is_found_and_the_advised_command_repairs_it(file):
    make_tree("tree"), succeed(*PACK)
    whole = Path("pack", file).read_bytes()
    place = 1200 if file.endswith(".tar") else whole.index(b"[") + 20
    Path("pack", file).write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
    assert "repeat its task=pack command" in refuse(*FOLDER, "data.root=pack")
    succeed(*PACK)
    assert Path("pack", file).read_bytes() == whole


def test_a_pack_remembers_what_it_dropped():
    (make_tree("tree") / "train/red/0.jpg").write_bytes(b"")
    succeed(*PACK), succeed(*FOLDER, "data.root=pack", "recipe.epochs=1", "run_dir=run")
    result = result_of("run")
    assert (
        result["skipped_images"] == 1 and "red/0.jpg" in result["skipped"][0] and "skipped" in result["departures"][-1]
    )
