"""Moving any number of tensors into zero-padded ones and back, in a fixed number of operations.

A GPU waits for each operation that the host launches, so padding tensor by tensor would cost more than it gains.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class _Flat:
    """Tensors with the shapes and strides of the dense ones in `like`, as views of one buffer that ends in a zero."""

    def __init__(self, like: Sequence[Tensor], dtype: torch.dtype, device: torch.device) -> None:
        self.layouts = [(tensor.shape, torch.empty_like(tensor, device="meta").stride()) for tensor in like]
        self.size = sum(tensor.numel() for tensor in like)
        self.buffer = torch.zeros(self.size + 1, dtype=dtype, device=device)
        self.views = self.views_of(self.buffer)

    def views_of(self, buffer: Tensor) -> list[Tensor]:
        views, start = [], 0
        for shape, strides in self.layouts:
            views.append(buffer.as_strided(shape, strides, start))
            start += shape.numel()
        return views

    def places(self) -> list[Tensor]:
        """For each tensor, where each of its values lies in the buffer."""
        return self.views_of(torch.arange(self.size, dtype=torch.int32))


class Repacking:
    """What it returns are views of its own buffers, which the next call overwrites.

    Args:
        true: Like the tensors that will be padded.
        padded: Like the padded ones. They may be on the meta device.
        corners: Takes tensors like `padded`, and gives for each true tensor the part that it fills, in its shape.
    """

    def __init__(
        self, true: Sequence[Tensor], padded: Sequence[Tensor], corners: Callable[[list[Tensor]], list[Tensor]]
    ) -> None:
        dtype, device = true[0].dtype, true[0].device
        with torch.inference_mode(False):  # or training could not write to buffers that an evaluation has made
            self._true, self._padded = _Flat(true, dtype, device), _Flat(padded, dtype, device)
            to_true = torch.full((self._true.size + 1,), self._padded.size, dtype=torch.int32)
            for places, corner in zip(self._true.views_of(to_true), corners(self._padded.places()), strict=True):
                places.copy_(corner)
            to_padded = torch.full((self._padded.size + 1,), self._true.size, dtype=torch.int32)
            to_padded[to_true] = torch.arange(self._true.size + 1, dtype=torch.int32)
            self._to_true, self._to_padded = to_true.to(device), to_padded.to(device)
        self.padded = self._padded.views

    def pad(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        torch._foreach_copy_(self._true.views, list(tensors))
        torch.index_select(self._true.buffer, 0, self._to_padded, out=self._padded.buffer)
        return self.padded

    def unpad(self, tensors: Sequence[Tensor] | None = None) -> list[Tensor]:
        """Of these padded `tensors`, or else of what `padded` holds."""
        if tensors is not None:
            torch._foreach_copy_(self.padded, list(tensors))
        torch.index_select(self._padded.buffer, 0, self._to_true, out=self._true.buffer)
        return self._true.views


def copies_of(tensors: list[Tensor]) -> list[Tensor]:
    """New tensors with the same values, in one operation."""
    return list(torch._foreach_mul(tensors, 1))
