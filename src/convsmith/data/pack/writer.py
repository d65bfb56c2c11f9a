"""Writing a pack. Each shard is written whole or not at all, so packing can stop and go on."""

import re
import tarfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from convsmith.core.console import progress, warn
from convsmith.core.errors import NewerFormat, UserError
from convsmith.core.files import atomic, file_digest, write_json
from convsmith.core.machine import cores
from convsmith.data.decoding import BrokenImage, Decoder, MissingImage
from convsmith.data.file_index import FileIndex
from convsmith.data.identity import key_of
from convsmith.data.image_set import ImageSet
from convsmith.data.pack.reader import FORMAT_VERSION, MANIFEST, read_json, sealed


def write_pack(
    index: FileIndex, folder: Path, size: int, quality: int, shard_images: int, decoder: Decoder
) -> list[str]:
    """Pack what `folder` lacks or holds damaged. Returns what is wrong with each training image that was left out."""
    index = index.identified()
    settings = {"size": size, "quality": quality, "upright": decoder.upright, "bit_depth": decoder.bit_depth}
    shards = {part: _cut(images, part, shard_images) for part, images in index.parts.items()}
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
    return images.fingerprint() + (f"-{key_of(images.groups):016x}" if len(images.groups) else "")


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

    index: dict[str, Any] = {
        name: [] for name in ("names", "labels", "keys", "groups", "offsets", "lengths", "checksums", "skipped")
    }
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
                index["groups"] += images.groups[position : position + 1].tolist()
                index["lengths"].append(len(data))
                index["checksums"].append(zlib.crc32(data))
    finally:
        pool.shutdown(cancel_futures=True)
    about = {"bytes": path.stat().st_size, "sha256": file_digest(path), "source": source}
    write_json(path.with_suffix(".json"), sealed(about | index))
