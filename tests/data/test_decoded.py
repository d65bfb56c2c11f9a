import pickle
from pathlib import Path

import numpy as np
import pytest

from convsmith.core.files import cache_folder
from convsmith.data.datasets import decoded
from convsmith.data.image_set import ArraySource, ImageSet


@pytest.fixture
def read(monkeypatch):
    """Gives the first pixel of the file "source", and whether it had to be decoded."""
    monkeypatch.setattr(decoded, "_LEAST_BYTES_KEPT", 0)

    def once():
        calls = []

        def decode():
            calls.append(pixels := np.full((3, 4, 4, 3), int(Path("source").read_text()), np.uint8))
            return ImageSet.whole(ArraySource(pixels), [2, 0, 1]), ["a remark"]

        images, remarks = decoded.decoded_once([Path("source")], "train", decode)
        sent = pickle.loads(pickle.dumps(images.source))
        assert (images.labels.tolist(), remarks) == ([2, 0, 1], ["a remark"])
        assert np.array_equal(sent.keys(False), ArraySource(sent.pixels).keys(False))
        return images.source.copy_of(np.arange(3))[0, 0, 0, 0], bool(calls)

    Path("source").write_text("1")
    return once


def test_images_are_decoded_again_only_when_their_file_or_the_cache_has_changed(read):
    assert [read(), read()] == [(1, True), (1, False)]
    Path("source").write_text("22")
    assert [read(), read()] == [(22, True), (22, False)]
    (file,) = cache_folder().iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert read() == (22, True)


def test_a_cache_that_cannot_be_written_costs_only_time(read, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("source").absolute()))
    assert [read(), read()] == [(1, True), (1, True)]
