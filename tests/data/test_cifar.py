import hashlib
import io
import os
import pickle
import tarfile
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image
from pyarrow.parquet import write_table

from convsmith.data.datasets.downloads import download, extract
from tests.support import SMALL, config_of, refuse, result_of, serving, succeed

FOLDER, ARCHIVE = "cifar-10-batches-py", "cifar-10-python.tar.gz"
PLANES = np.random.default_rng(0).integers(256, size=(10, 3, 32, 32), dtype=np.uint8)


@pytest.fixture(scope="module")
def archive():
    batch = {"data": PLANES.reshape(10, -1), "labels": list(range(10))}
    files = dict.fromkeys([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"], batch)
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, contents in {**files, "batches.meta": {"label_names": list("abcdefghij")}}.items():
            member, data = tarfile.TarInfo(f"{FOLDER}/{name}"), pickle.dumps(contents, 2)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


@pytest.fixture
def server(archive):
    """The address, and the paths that were asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(404 if self.path == "/absent" else 200)
            self.end_headers()
            self.wfile.write(archive if self.path == "/whole" else archive[:1000])

    with serving(Handler) as address:
        yield address, asked


def test_it_is_downloaded_once_and_trains(archive, server):
    source = f"data.url={server[0]}/whole", f"data.md5='{hashlib.md5(archive).hexdigest()}'"
    for run in "ab":
        succeed(*SMALL, *source, "recipe.epochs=1", f"run_dir={run}")
    assert server[1] == ["/whole"]
    assert "not the official CIFAR-10 files" in result_of("a")["departures"][0]


@pytest.mark.parametrize("path", ["/cut", "/absent"])
def test_a_failed_download_names_the_path_and_the_digits(server, path):
    message = refuse(*SMALL, f"data.url={server[0]}{path}")
    assert str(Path("data", FOLDER).absolute()) in message and "data=digits" in message
    assert not [file for file in Path("data").iterdir() if not file.name.endswith(".lock")]


def test_the_root_may_be_the_archive_its_folder_or_the_extracted_folder(archive, server):
    Path(ARCHIVE).write_bytes(archive)
    for root in (ARCHIVE, ".", FOLDER):
        splits = config_of(f"data.root={root}", f"data.url={server[0]}/absent").data.load(training=True)
        assert (len(splits.train), len(splits.test)) == (50, 10)
        np.testing.assert_array_equal(splits.test.open(3), PLANES[splits.test.labels[3]].transpose(1, 2, 0))


def test_a_batch_file_cannot_run_code(archive, server):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    Path(ARCHIVE).write_bytes(archive)
    extract(Path(ARCHIVE).absolute(), FOLDER)
    Path(FOLDER, "test_batch").write_bytes(pickle.dumps(Trap()))
    assert "test_batch" in refuse(*SMALL, "data.root=.", f"data.url={server[0]}/absent")
    assert not Path("ran").exists()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_download_that_breaks_off_goes_on_where_it_was(archive, ranges):
    starts = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            starts.append(int(self.headers.get("Range", "bytes=0-")[6:-1]))
            rest = archive[starts[-1] :] if ranges else archive
            self.send_response(503 if len(starts) == 2 else 206 if ranges and starts[-1] else 200)
            self.send_header("Content-Length", len(rest))
            self.end_headers()
            self.wfile.write(rest[:1000] if len(starts) < 4 else rest)

    with serving(Handler) as address:
        download(address, Path(ARCHIVE), hashlib.md5(archive).hexdigest())
    assert starts == [0, 1000, 1000, 2000 if ranges else 1000] and Path(ARCHIVE).read_bytes() == archive


def as_parquet(planes, labels):
    def png(image):
        Image.fromarray(image.transpose(1, 2, 0)).save(buffer := io.BytesIO(), "PNG")
        return {"bytes": buffer.getvalue(), "path": None}

    write_table(pyarrow.table({"img": list(map(png, planes)), "label": labels}), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("right_labels", [True, False])
def test_hugging_faces_copy_is_checked_by_content_and_read_in_the_same_order(archive, monkeypatch, right_labels):
    Path("local").mkdir(), Path("local", ARCHIVE).write_bytes(archive)
    wanted = config_of("data.root=local").data.load(training=True)
    official = {split: images.fingerprint() for split, images in wanted.index.parts.items()}
    monkeypatch.setattr("convsmith.data.datasets.cifar_hub._CIFAR_10", official)
    files = {}
    for split, count in {"train": 50, "test": 10}.items():
        order = np.random.default_rng(0).permutation(count) % 10
        address = f"/datasets/uoft-cs/cifar10/resolve/main/plain_text/{split}-00000-of-00001.parquet"
        files[address] = as_parquet(PLANES[order], order if right_labels else 9 - order)

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            data = files.get(self.path, archive)
            self.send_response(200)
            for name, value in {
                "ETag": f'"{len(data)}"',
                "X-Repo-Commit": "a" * 40,
                "Content-Length": len(data),
            }.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(files.get(self.path, archive))

    with serving(Hub) as address:
        monkeypatch.setattr("huggingface_hub.hf_hub_download", partial(hf_hub_download, endpoint=address))
        monkeypatch.setattr("convsmith.data.datasets.cifar._OFFICIAL_SERVER", address)
        source = f"data.url={address}/archive", f"data.md5='{hashlib.md5(archive).hexdigest()}'"
        data = config_of(*source).data
        data.load(training=True)
    found = data.load(training=True)  # without a server now
    assert Path("data/cifar-10.npz").exists() == right_labels != Path("data", FOLDER).exists()
    for one, other in zip((found.train, found.test), (wanted.train, wanted.test), strict=True):
        assert one.fingerprint() == other.fingerprint()
