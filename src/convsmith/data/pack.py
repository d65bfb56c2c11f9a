"""Packs: resized JPEGs in plain tar files, each with a JSON index, and a manifest.

Each shard is written whole or not at all, so packing can stop and go on.
"""

import json
import re
import tarfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from convsmith.core.files import atomic, file_digest, write_json
from convsmith.core.messages import NewerFormat, UserError, first_line, progress, require_format, warn
from convsmith.core.processes import cores
from convsmith.data.decoding import BrokenImage, Decoder, MissingImage
from convsmith.data.identity import StoredImages, key_of
from convsmith.data.image_set import FileIndex, ImageSet, Source
from convsmith.data.index import Names

FORMAT_VERSION = 3
MANIFEST = "pack.json"
_COLUMNS = ("names", "labels", "keys", "copies", "offsets", "lengths", "checksums")  # of a shard's index
_REPAIR = "Copy it again, or repeat its task=pack command"


@dataclass(frozen=True)
class PackSource(StoredImages, Source):
    folder: str
    shards: list[str]
    names: Names
    places: np.ndarray  # each image's shard, offset and length
    checksums: np.ndarray | None  # a pack may lack these and the keys
    source_keys: np.ndarray | None  # those of the files that were packed

    def name(self, row: int) -> str:
        return self.names[row]

    def open(self, row: int) -> Image.Image:
        path, offset, length = self.locate(row)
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
        return super().keys(sampled) if self.source_keys is None else self.source_keys

    def locate(self, row: int) -> tuple[str, int, int]:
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
    train, test, val = (_read_shards(folder, manifest["shards"].get(key), skipped) for key in ("train", "test", "val"))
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
    columns: dict[str, list[Any]] = {name: [] for name in (*_COLUMNS, "shards")}
    groups: dict[str, list[int]] = {}
    for number, tar in enumerate(tars):
        index = read_json(tar.with_suffix(".json"))
        if not tar.is_file() or tar.stat().st_size != index["bytes"]:
            raise UserError(f"{tar} is missing or incomplete. {_REPAIR}.")
        index["shards"] = [number] * len(index["names"])
        for name, values in columns.items():
            values += index.get(name, ())
        for kind, values in _groups_of(index).items():
            groups.setdefault(kind, []).extend(values)
        skipped += index["skipped"]
    places = np.array([columns[name] for name in ("shards", "offsets", "lengths")], np.int64).T
    checksums, keys = (np.array(columns[name], np.uint64) if columns[name] else None for name in ("checksums", "keys"))
    source = PackSource(str(tars[0]), list(map(str, tars)), Names(columns["names"]), places, checksums, keys)
    images = ImageSet.whole(
        source, columns["labels"], {kind: np.array(keys, np.uint64) for kind, keys in groups.items()}
    )
    return (
        replace(images, copies=np.array(columns["copies"], np.uint64))
        if len(columns["copies"]) == len(images)
        else images
    )


def _groups_of(index: dict[str, Any]) -> dict[str, list[int]]:
    """A shard's groups by their kind. Format version 2 had one list, and did not say of which kind."""
    groups = index.get("groups") or {}
    return {"": groups} if isinstance(groups, list) else groups


def write_pack(index: FileIndex, folder: Path, size: int, quality: int, per_shard: int, decoder: Decoder) -> list[str]:
    """Pack what `folder` lacks or holds damaged. Returns what is wrong with each training image that was left out."""
    settings = {"size": size, "quality": quality, "upright": decoder.upright, "bit_depth": decoder.bit_depth}
    shards = {part: _cut(images, part, per_shard) for part, images in index.parts.items()}
    manifest = {
        "format_version": FORMAT_VERSION,
        **settings,
        "classes": index.classes,
        "named": index.named,
        "bare": index.bare,
        "sampled": index.sampled,
        "notes": index.notes,
        "columns": index.columns,
        "shards": {part: list(named) for part, named in shards.items()},
        "sources": {part: _identity(images.in_content_order()) for part, images in index.parts.items()},
    }
    _check_folder(folder, manifest, settings, index)
    write_json(folder / MANIFEST, sealed({**manifest, "complete": False}))
    skipped = []
    for part, named in shards.items():  # training images last, since any other that is broken is an error
        for name, images in named.items():
            tar = folder / f"{name}.tar"
            source = f"{_identity(images)} {list(settings.values())}"
            if not _is_intact(tar, source):
                _write_shard(images, tar, source, size, quality, strict=part != "train")
            skipped += read_json(tar.with_suffix(".json"))["skipped"]
    write_json(folder / MANIFEST, sealed({**manifest, "complete": True}))
    return skipped


def _identity(images: ImageSet) -> str:
    return images.fingerprint() + "".join(f"-{key_of(keys):016x}" for keys in images.groups.values())


def _cut(images: ImageSet, part: str, shard_images: int) -> dict[str, ImageSet]:
    pieces = np.split(np.arange(len(images)), range(shard_images, len(images), shard_images))
    return {f"{part}-{number:05d}": images.take(indices) for number, indices in enumerate(pieces)}


def _check_folder(folder: Path, manifest: dict[str, Any], settings: dict[str, Any], index: FileIndex) -> None:
    """Runs depend on a pack's pixels, so nothing is replaced but an unfinished or damaged pack of the same images."""
    names = [entry.name for entry in folder.iterdir() if not entry.name.startswith(".")] if folder.is_dir() else []
    try:
        stored = read_json(folder / MANIFEST)
    except NewerFormat:
        raise
    except UserError:
        if not all(name == MANIFEST or re.fullmatch(r"(train|val|test)-\d{5}\.(tar|json)", name) for name in names):
            raise UserError(f"{folder} is not empty. Choose a new run_dir for the pack.") from None
        return
    for key, value in settings.items():
        if stored.get(key) != value:
            raise UserError(f"{folder} holds a pack with {key} {stored.get(key)}. Choose another run_dir.")
    sources = manifest["sources"]
    if stored["format_version"] == 1:  # it knew names alone, and so all of it is packed again
        sources = {part: images.fingerprint_of_names() for part, images in index.parts.items()}
    if stored["format_version"] == 2 and "group" not in stored.get("columns", {}):  # it inferred no groups
        sources = {part: identity.partition("-")[0] for part, identity in sources.items()}
    if stored["complete"] and (stored["sources"], stored["classes"]) != (sources, index.classes):
        raise UserError(f"{folder} holds a pack of other images. Choose another run_dir.")


def _is_intact(tar: Path, source: str) -> bool:
    try:
        index = read_json(tar.with_suffix(".json"))
        return index["source"] == source and index["sha256"] == file_digest(tar)
    except (UserError, OSError, KeyError):
        return False


def _write_shard(images: ImageSet, path: Path, source: str, size: int, quality: int, strict: bool) -> None:
    def encode(position: int) -> bytes | BrokenImage:
        try:
            image = images.open(position)
        except BrokenImage as error:
            return error
        scale = min(size / min(image.size), 65_000 / max(image.size))  # JPEG's sides end at 65,500
        if scale < 1:
            width, height = (max(1, round(side * scale)) for side in image.size)
            image = image.resize((width, height), Image.Resampling.BICUBIC)
        image.save(buffer := BytesIO(), "JPEG", quality=quality)
        return buffer.getvalue()

    index: dict[str, Any] = {name: [] for name in (*_COLUMNS, "skipped")}
    index["groups"] = {kind: [] for kind in images.groups}
    pool = ThreadPoolExecutor(cores())  # Pillow releases the interpreter lock
    try:
        encoded = progress(pool.map(encode, range(len(images))), f"Packing {path.stem}", len(images))
        with atomic(path) as file, tarfile.open(fileobj=file, mode="w") as tar:
            for position, data in enumerate(encoded):
                if isinstance(data, BrokenImage):
                    if strict or isinstance(data, MissingImage):
                        raise UserError(f"The image {data}. Replace or remove it, and repeat the command.")
                    warn(f"Skipped: {data}")
                    index["skipped"].append(str(data))
                    continue
                member = tarfile.TarInfo(f"{position:06d}.jpg")
                member.size = len(data)
                index["offsets"].append(tar.offset + tarfile.BLOCKSIZE)
                tar.addfile(member, BytesIO(data))
                index["names"].append(images.name(position))
                index["labels"].append(int(images.labels[position]))
                index["keys"].append(int(images.keys[position]))
                index["copies"] += images.copies[position : position + 1].tolist()
                for kind, keys in images.groups.items():
                    index["groups"][kind].append(int(keys[position]))
                index["lengths"].append(len(data))
                index["checksums"].append(zlib.crc32(data))
    finally:
        pool.shutdown(cancel_futures=True)
    about = {"bytes": path.stat().st_size, "sha256": file_digest(path), "source": source}
    write_json(path.with_suffix(".json"), sealed(about | index))
