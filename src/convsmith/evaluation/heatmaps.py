"""The files of task.heatmaps."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from convsmith.analysis.evidence import Vocabulary, find_evidence, overlay
from convsmith.analysis.pictures import draw_images
from convsmith.core.files import atomic, write_csv
from convsmith.data.image_set import ImageSet
from convsmith.data.loaders import Batch
from convsmith.data.transforms import EvalTransform
from convsmith.models.classifier import Classifier

MAPS, SHEET, WORDS, WORD_TABLE = HEATMAP_FILES = "heatmaps", "heatmaps.png", "words", "words.csv"

_ON_THE_SHEET = 32
_IMAGES_PER_PASS = 8  # a pass keeps its activations


class HeatmapWriter:
    def __init__(self, folder: Path, network: Classifier, images: ImageSet, names: Sequence[str]) -> None:
        self.folder, self.network, self.images, self.names = folder, network, images, names
        self.vocabulary = Vocabulary()
        self._sheet: list[Tensor] = []
        self._captions: list[tuple[str, str]] = []

    def add(self, batch: Batch, inputs: Tensor) -> Tensor:
        """Runs the network, writes a map for each image, and returns the logits."""
        logits = []
        for start in range(0, len(inputs), _IMAGES_PER_PASS):
            part = slice(start, start + _IMAGES_PER_PASS)
            evidence, indices = find_evidence(self.network, inputs[part]), batch.indices[part]
            labels = evidence.logits.topk(1).indices[:, 0].tolist()
            if evidence.words is not None:
                self.vocabulary.add(evidence, torch.from_numpy(indices), labels)
            for index, pixels, heat, label in zip(indices, batch.pixels[part], evidence.maps, labels, strict=True):
                self._write_map(index, overlay(pixels, heat), label)
            logits.append(evidence.logits)
        return torch.cat(logits)

    def path_of(self, index: int) -> str:
        """That of an image's map, from the folder."""
        return f"{MAPS}/{index:05d}_{_as_file_name(Path(self.images.name(index)).stem)}.png"

    def _write_map(self, index: int, picture: Tensor, label: int) -> None:
        with atomic(self.folder / self.path_of(index)) as file:
            Image.fromarray(picture.numpy()).save(file, "PNG")
        if len(self._sheet) < _ON_THE_SHEET:
            self._sheet.append(picture)
            self._captions.append((self.images.name(index), self.names[label]))

    def finish(self, transform: EvalTransform) -> None:
        draw_images(self.folder / SHEET, self._sheet, self._captions)
        vocabulary, rows = self.vocabulary, []
        for label in sorted(vocabulary.images_per_class):
            pictures, captions, name = [], [], self.names[label]
            for word, weight in vocabulary.words_of(label).items():
                patches = vocabulary.patches_of(word)
                for patch in patches:
                    file = self.images.name(patch.image)
                    place = {"file": file, "row": patch.row, "column": patch.column, "activation": patch.activation}
                    rows.append({"class": name, "word": word, "evidence": weight, **place})
                    pictures.append(vocabulary.cut(transform(self.images.open(patch.image)), patch))
                    captions.append((f"word {word}: {weight:+.2g}", file))
            draw_images(self.folder / WORDS / f"{label}_{_as_file_name(name)}.png", pictures, captions, len(patches))
        if rows:
            write_csv(self.folder / WORD_TABLE, rows)


def _as_file_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)[:50]
