"""Reading a pack: resized JPEGs in plain tar files, each with a JSON index, and a manifest."""

import json
import zlib
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from convsmith.core.errors import UserError, first_line, require_format
from convsmith.data.decoding import Decoder, MissingImage
from convsmith.data.file_index import FileIndex
from convsmith.data.identity import StoredImages
from convsmith.data.image_set import ImageSet
from convsmith.data.index import Names

FORMAT_VERSION = 2
MANIFEST = "pack.json"
_REPAIR = "Copy it again, or repeat its task=pack command"


@dataclass(frozen=True)
class PackSource:
    shards: list[str]
    names: Names
    places: np.ndarray  # each image's shard, offset and length
    checksums: np.ndarray | None  # a pack may lack these and the keys
    source_keys: np.ndarray | None  # those of the files that were packed

    def name(self, row: int) -> str:
        return self.names[row]

    def open(self, row: int) -> Image.Image:
        path, offset, length = self._locate(row)
        name = f"{self.names[row]} in {path}"
        try:
            with open(path, "rb", buffering=0) as file:
                file.seek(offset)
                data = file.read(length)
        except OSError as error:
            raise MissingImage(f"{name} cannot be opened ({error.strerror})") from None
        if self.checksums is not None and zlib.crc32(data) != self.checksums[row]:
            raise MissingImage(f"{name} is damaged. {_REPAIR}")
        return Decoder(upright=False).decode(BytesIO(data), name)

    def num_bytes(self) -> int:
        return int(self.places[:, 2].sum())

    def keys(self, sampled: bool) -> np.ndarray:
        if self.source_keys is not None:
            return self.source_keys
        return StoredImages(self.shards[0], len(self.places), self._locate).keys(sampled)

    def _locate(self, row: int) -> tuple[str, int, int]:
        shard, offset, length = self.places[row].tolist()
        return self.shards[shard], offset, length


def sealed(values: dict[str, Any]) -> dict[str, Any]:
    """With a checksum of its own, which `read_json` verifies."""
    return {**values, "checksum": zlib.crc32(json.dumps(values).encode())}


def read_json(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
        values = {key: value for key, value in stored.items() if key != "checksum"}
        if path.name == MANIFEST:
            require_format(path, values["format_version"], FORMAT_VERSION)
        if "checksum" in stored and sealed(values) != stored:
            raise OSError("its checksum is wrong")
    except (OSError, json.JSONDecodeError, UnicodeError, RecursionError, AttributeError, KeyError) as error:
        raise UserError(f"{path} is missing or damaged ({first_line(error)}). {_REPAIR}.") from error
    return values


def read_pack(folder: Path, upright: bool) -> FileIndex:
    manifest = read_json(folder / MANIFEST)
    if not manifest["complete"]:
        raise UserError(f"The pack in {folder} is unfinished. Repeat its task=pack command to finish it.")
    if manifest["upright"] != upright:
        raise UserError(f"{folder} was packed with data.upright={str(manifest['upright']).lower()}. Use that setting.")
    skipped: list[str] = []
    train, test, val = (
        _read_shards(folder, manifest["shards"].get(part), skipped) for part in ("train", "test", "val")
    )
    return FileIndex(
        manifest["classes"],
        train,
        test,
        val,
        named=manifest["named"],
        bare=manifest["bare"],
        pack={key: manifest.get(key) for key in ("size", "quality", "bit_depth")},
        sampled=manifest.get("sampled"),
        skipped=tuple(skipped),
        departures=(f"packed data: short side at most {manifest['size']}, JPEG quality {manifest['quality']}",),
        notes=tuple(manifest.get("notes", ())),
        columns=manifest.get("columns", {}),
    )


def _read_shards(folder: Path, shards: list[str] | None, skipped: list[str]) -> ImageSet | None:
    if not shards:
        return None
    tars = [folder / f"{shard}.tar" for shard in shards]
    columns: dict[str, list[Any]] = {
        name: [] for name in ("names", "shards", "offsets", "lengths", "labels", "checksums", "keys", "groups")
    }
    for number, tar in enumerate(tars):
        index = read_json(tar.with_suffix(".json"))
        if not tar.is_file() or tar.stat().st_size != index["bytes"]:
            raise UserError(f"{tar} is missing or incomplete. {_REPAIR}.")
        index["shards"] = [number] * len(index["names"])
        for name, values in columns.items():
            values += index.get(name, ())
        skipped += index["skipped"]
    places = np.array([columns[name] for name in ("shards", "offsets", "lengths")], np.int64).T
    checksums, keys = (np.array(columns[name], np.uint64) if columns[name] else None for name in ("checksums", "keys"))
    source = PackSource(list(map(str, tars)), Names(columns["names"]), places, checksums, keys)
    return ImageSet.whole(source, columns["labels"], columns["groups"])
