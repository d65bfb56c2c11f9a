"""What data sets of image files share: a root that may be a pack, and test images that may have to be held out."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from convsmith.core.messages import NoTrainingImages, UserError
from convsmith.data.datasets.base import DataConfig
from convsmith.data.pack import MANIFEST, read_pack
from convsmith.data.splits import FileIndex


class FilesConfig(DataConfig):
    test_fraction: Annotated[float, Field(gt=0, le=1)] | None

    def scan(self, root: Path, training: bool) -> FileIndex:
        """The images under a root that is not a pack."""
        raise NotImplementedError

    def lacks(self, split: str) -> str:
        """A sentence for an error."""
        raise NotImplementedError

    def read_index(self, training: bool) -> FileIndex:
        """The images as they lie under the root."""
        if self.root is None:
            raise UserError(f"data={self.name} needs data.root: the folder that holds the images.")
        root = Path(self.root)
        if not root.is_dir():
            raise UserError(f"There is no folder {root}. Set data.root to the images. data=digits needs none.")
        return read_pack(root, self.upright) if (root / MANIFEST).is_file() else self.scan(root, training)

    def read(self, training: bool) -> FileIndex:
        index = self.read_index(training)
        if training and index.train is None:
            raise NoTrainingImages(f"{self.lacks('train')} Training needs images of each class there.")
        if training and len(index.classes) < 2:
            raise UserError(f"{self.root} has only the class '{index.classes[0]}'. Training needs at least two.")
        return index if training or index.test is None else replace(index, train=None, val=None)

    def test_share(self, index: FileIndex, training: bool) -> float:
        if self.test_fraction is None and index.bare and not training:
            return 1
        if self.test_fraction is None:
            raise UserError(f"{self.lacks('val')} Add one, or hold images out with data.test_fraction=0.2.")
        if self.test_fraction == 1 and training:
            raise UserError("data.test_fraction=1 leaves nothing to train on.")
        return self.test_fraction
