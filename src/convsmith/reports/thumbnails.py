"""Small copies of test images, for report.html."""

import base64
from io import BytesIO

from convsmith.core.messages import UserError, warn
from convsmith.data.datasets.base import DataConfig
from convsmith.data.datasets.cifar import CifarConfig
from convsmith.data.decoding import BrokenImage
from convsmith.data.image_set import ImageSet

_SIDE = 96


class Thumbnails:
    """Of public images, and of the user's own `photographs` if they are asked for."""

    def __init__(self, photographs: bool) -> None:
        self.photographs = photographs
        self._read: dict[str, tuple[ImageSet | None, dict[str, int]]] = {}  # with each image's place, by its name

    def of(self, data: DataConfig, name: str) -> str | None:
        """As a data: URL. None if it may not be shown, or is gone."""
        if (key := repr(data)) not in self._read:
            images = self._test_images(data)
            self._read[key] = images, {name: place for place, name in enumerate(images.names() if images else ())}
        images, places = self._read[key]
        if images is None or name not in places:
            return None
        try:
            image = images.open(places[name]).copy()
        except BrokenImage:
            return None
        image.thumbnail((_SIDE, _SIDE))
        image.info.clear()  # which may say where and when it was taken
        image.save(buffer := BytesIO(), "PNG")
        return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()

    def _test_images(self, data: DataConfig) -> ImageSet | None:
        """A report downloads nothing, and imports no plugin that the command has not named."""
        if not (data.is_public_and_here or (self.photographs and not isinstance(data, CifarConfig))):
            return None
        try:
            index = data.read(training=False)
        except UserError as error:
            warn(f"The page shows no images. {error}")
            return None
        if index.departures and not self.photographs:  # the user's own, in a public data set's format
            return None
        return index.test or index.train
