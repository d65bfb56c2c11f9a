"""Reading a pack: resized JPEGs in plain tar files, each with a JSON index, and a manifest."""

import json
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from convsmith.core.errors import UserError, first_line, require_format
from convsmith.data.decoding import decode
from convsmith.data.image_set import ImageSet
from convsmith.data.index import Names
from convsmith.data.tree import Tree

FORMAT_VERSION = 1
MANIFEST = "pack.json"


@dataclass(frozen=True)
class PackSource:
    shards: list[str]
    names: Names
    places: np.ndarray  # each image's shard, offset and length

    def name(self, row: int) -> str:
        return self.names[row]

    def open(self, row: int) -> Image.Image:
        shard, offset, length = self.places[row].tolist()
        with open(self.shards[shard], "rb", buffering=0) as file:
            file.seek(offset)
            return decode(BytesIO(file.read(length)), f"{self.names[row]} in {self.shards[shard]}", upright=False)


def is_pack(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is missing or damaged ({first_line(error)}). Pack the images again.") from error


def read_pack(folder: Path, upright: bool) -> Tree:
    manifest = read_json(folder / MANIFEST)
    require_format(folder / MANIFEST, manifest["format_version"], FORMAT_VERSION)
    if not manifest["complete"]:
        raise UserError(f"The pack in {folder} is unfinished. Repeat its task=pack command to finish it.")
    if manifest["upright"] != upright:
        raise UserError(f"{folder} was packed with data.upright={str(manifest['upright']).lower()}. Use that setting.")
    train, test = (_read_shards(folder, manifest["shards"][part]) for part in ("train", "test"))
    departure = f"packed data: short side at most {manifest['size']}, JPEG quality {manifest['quality']}"
    return Tree(manifest["classes"], train, test, manifest["named"], manifest["bare"], True, (departure,))


def _read_shards(folder: Path, shards: list[str]) -> ImageSet | None:
    if not shards:
        return None
    tars, tables, names = [folder / f"{shard}.tar" for shard in shards], [], []
    for number, tar in enumerate(tars):
        index = read_json(tar.with_suffix(".json"))
        if not tar.is_file() or tar.stat().st_size != index["bytes"]:
            raise UserError(f"{tar} is missing or incomplete. Copy it again, or repeat its task=pack command.")
        names += index["names"]
        columns = [number] * len(index["names"]), index["offsets"], index["lengths"], index["labels"]
        tables.append(np.array(columns, np.int64).T)
    table = np.concatenate(tables)
    return ImageSet.whole(PackSource(list(map(str, tars)), Names(names), table[:, :3]), table[:, 3])
