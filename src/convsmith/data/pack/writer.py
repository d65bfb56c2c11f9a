"""Writing a pack. Each shard is written whole or not at all, so packing can stop and go on."""

import tarfile
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from convsmith.core.console import progress, warn
from convsmith.core.errors import UserError
from convsmith.core.files import atomic, write_json
from convsmith.core.machine import cores
from convsmith.data.decoding import BrokenImage
from convsmith.data.image_set import ImageSet
from convsmith.data.pack.reader import FORMAT_VERSION, MANIFEST, is_pack, read_json
from convsmith.data.tree import Tree


def write_pack(tree: Tree, folder: Path, size: int, quality: int, shard_images: int, upright: bool) -> list[str]:
    """Pack what `folder` still lacks. Returns what is wrong with each training image that was left out."""
    parts = {"test": tree.test, "train": tree.train}  # a broken test image is an error, so those go first
    shards = {
        part: {
            f"{part}-{number:05d}": images.take(np.arange(start, min(start + shard_images, len(images))))
            for number, start in enumerate(range(0, len(images), shard_images))
        }
        for part, images in parts.items()
        if images is not None
    }
    settings = {"format_version": FORMAT_VERSION, "size": size, "quality": quality, "upright": upright}
    manifest = {
        **settings,
        "classes": tree.classes,
        "named": tree.named,
        "bare": tree.bare,
        "shards": {part: list(shards.get(part, ())) for part in parts},
        "sources": {part: images.fingerprint() for part, images in parts.items() if images is not None},
    }
    _check_folder(folder, manifest)
    write_json(folder / MANIFEST, {**manifest, "complete": False})
    skipped = []
    for part, named in shards.items():
        for name, images in named.items():
            tar = folder / f"{name}.tar"
            if not _is_written(tar, images):
                _write_shard(images, tar, size, quality, f"Packing {name} of {len(named)}", strict=part == "test")
            skipped += read_json(tar.with_suffix(".json"))["skipped"]
    write_json(folder / MANIFEST, {**manifest, "complete": True})
    return skipped


def _check_folder(folder: Path, manifest: dict[str, Any]) -> None:
    if is_pack(folder):
        stored = read_json(folder / MANIFEST)
        for key in ("format_version", "size", "quality", "upright"):
            if stored[key] != manifest[key]:
                raise UserError(f"{folder} holds a pack with {key} {stored[key]}. Choose another run_dir.")
        if stored["complete"] and any(stored[key] != manifest[key] for key in ("sources", "shards", "classes")):
            raise UserError(f"{folder} holds a pack of other images. Choose another run_dir.")
    elif folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise UserError(f"{folder} is not empty. Choose a new run_dir for the pack.")


def _is_written(tar: Path, images: ImageSet) -> bool:
    if not (tar.is_file() and tar.with_suffix(".json").is_file()):
        return False
    index = read_json(tar.with_suffix(".json"))
    return bool(index["bytes"] == tar.stat().st_size and index["source"] == images.fingerprint())


def _write_shard(images: ImageSet, path: Path, size: int, quality: int, label: str, strict: bool) -> None:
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

    index: dict[str, Any] = {"names": [], "labels": [], "offsets": [], "lengths": [], "skipped": []}
    pool = ThreadPoolExecutor(cores())  # Pillow releases the interpreter lock
    try:
        with atomic(path) as file, tarfile.open(fileobj=file, mode="w") as tar:
            for position, data in enumerate(progress(pool.map(encode, range(len(images))), label, len(images))):
                if isinstance(data, BrokenImage):
                    if strict:
                        raise UserError(f"The evaluation image {data}. Replace or remove it, and repeat the command.")
                    warn(f"Skipped: {data}")
                    index["skipped"].append(str(data))
                    continue
                member = tarfile.TarInfo(f"{position:06d}.jpg")
                member.size = len(data)
                index["offsets"].append(tar.offset + tarfile.BLOCKSIZE)
                tar.addfile(member, BytesIO(data))
                index["names"].append(images.name(position))
                index["labels"].append(int(images.labels[position]))
                index["lengths"].append(len(data))
    finally:
        pool.shutdown(cancel_futures=True)
    write_json(path.with_suffix(".json"), {"bytes": path.stat().st_size, "source": images.fingerprint(), **index})
