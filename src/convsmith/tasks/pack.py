"""task=pack"""

import shlex
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from convsmith.config.compose import Job
from convsmith.core.messages import Interrupted, UserError, info
from convsmith.core.schema import Schema
from convsmith.data.datasets.folders import FilesConfig
from convsmith.data.pack import write_pack
from convsmith.runs.folder import locked, make_folder


class Options(Schema):
    size: Annotated[int, Field(ge=8, le=4096)]
    quality: Annotated[int, Field(ge=1, le=100)]
    shard_images: PositiveInt


def run(job: Job, options: Options) -> None:
    data = job.config.data
    if not isinstance(data, FilesConfig):
        raise UserError(f"task=pack packs image files: use data=imagenet, folder or table, not data={data.name}.")
    index, root = data.read_index(training=True), Path(data.root or "").resolve()
    if index.pack:
        raise UserError(f"{root} is a pack already. Pack the original images.")
    target = Path(job.config.run_dir or f"runs/packed_{root.name}_{options.size}").absolute()
    if target.resolve().is_relative_to(root):
        raise UserError(f"{target} lies inside data.root, which packing never changes. Set run_dir to another folder.")
    with locked(make_folder(str(target), "")):
        try:
            index = data.with_copies(index.identified())
            skipped = write_pack(index, target, options.size, options.quality, options.shard_images, data.decoder())
        except Interrupted:
            info("Stopped. Repeat the command to go on.")
            raise
    images = sum(len(part) for part in index.parts.values()) - len(skipped)
    megabytes = sum(file.stat().st_size for file in target.glob("*.tar")) / 1e6
    left_out = f", leaving out {len(skipped):,}" if skipped else ""
    info(f"Packed {images:,} images into {megabytes:,.0f} MB{left_out}.")
    reader = "folder" if data.kind == "table" else data.name  # the pack has taken the table in
    info(f"To use them: data={reader} {shlex.quote(f'data.root={target}')}")
