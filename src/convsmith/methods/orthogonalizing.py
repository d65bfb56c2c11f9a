"""Newton and Schulz's iteration on many matrices at once. Rows and columns of zeros change nothing in it."""

from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor

from convsmith.layers.repacking import Repacking

Size = tuple[int, int]  # the shorter side, and the longer
# An iteration on a batch takes three operations. With fewer batches, more of the work is on padding.
_ITERATIONS_OF_A_SMALL_NETWORK, _MOST_BATCHES = 16, 20


def size_of(weight: Tensor) -> Size:
    """That of a layer's weights as one matrix, with a row for each output."""
    rows, columns = len(weight), weight.numel() // len(weight)
    return min(rows, columns), max(rows, columns)


def batches_of(sizes: Sequence[Size], steps: int) -> list[list[int]]:
    """The places of the matrices that are padded to one size. The two batches that waste least are joined, in turn."""
    batches: dict[Size, list[int]] = {}
    for place, size in enumerate(sizes):
        batches.setdefault(size, []).append(place)

    def work(size: Size, count: int) -> int:
        return count * size[0] ** 2 * (2 * size[1] + size[0])

    def joined(pair: tuple[Size, Size]) -> Size:
        return max(pair[0][0], pair[1][0]), max(pair[0][1], pair[1][1])

    def waste(pair: tuple[Size, Size]) -> int:
        return sum(work(joined(pair), len(batches[size])) - work(size, len(batches[size])) for size in pair)

    while len(batches) > min(_MOST_BATCHES, max(1, _ITERATIONS_OF_A_SMALL_NETWORK // max(1, steps), len(sizes) // 4)):
        ordered = sorted(batches)  # the best pair lies close together in this order, and trying all would take seconds
        near = (pair for start in range(len(ordered)) for pair in combinations(ordered[start : start + 6], 2))
        pair = min(dict.fromkeys(near), key=waste)
        batches.setdefault(joined(pair), [])
        members = [place for size in dict.fromkeys([*pair, joined(pair)]) for place in batches.pop(size)]
        batches[joined(pair)] = members
    return list(batches.values())


class Orthogonalizer:
    """Brings every singular value of each matrix near 1, and then multiplies it by its scale.

    Args:
        like: The weights whose updates it will be given.
        scales: A number for each of them.
        coefficients: Those of the quintic polynomial, for each step.
        least_length: Of a matrix, below which it is not scaled up any further.
        dtype: In which the iteration runs.
        as_graph: Whether it is launched as one CUDA graph.
    """

    def __init__(
        self,
        like: Sequence[Tensor],
        scales: Tensor,
        coefficients: Sequence[tuple[float, float, float]],
        least_length: float,
        dtype: torch.dtype = torch.float32,
        as_graph: bool = False,
    ) -> None:
        sizes = list(map(size_of, like))
        batches = batches_of(sizes, len(coefficients))
        shapes = [(len(batch), *map(max, zip(*(sizes[place] for place in batch), strict=True))) for batch in batches]

        def corners(padded: list[Tensor]) -> list[Tensor]:
            found = {}
            for batch, matrices in zip(batches, padded, strict=True):
                for place, matrix in zip(batch, matrices, strict=True):
                    short, long = sizes[place]
                    corner = matrix[:short, :long]
                    found[place] = _shaped_like(like[place], corner if len(like[place]) == short else corner.T)
            return [found[place] for place in range(len(like))]

        self.coefficients, self.least_length, self.as_graph = coefficients, least_length, as_graph
        self._repacking = Repacking(like, [torch.empty(shape, device="meta") for shape in shapes], corners)
        self._lengths = scales.new_empty(len(like), 1, 1)
        self._lengths_by_batch = list(self._lengths.split(list(map(len, batches))))
        # In the matrices' own shapes, since CUDA launches a list that it must broadcast tensor by tensor.
        by_matrix = (torch.stack([scales[place] for place in batch])[:, None, None] for batch in batches)
        self._scales = [one.expand(shape).contiguous() for one, shape in zip(by_matrix, shapes, strict=True)]
        self._batches = [
            _GramBatch(matrices) if _gram_pays(matrices, dtype, len(coefficients)) else _Batch(matrices, dtype)
            for matrices in self._repacking.padded
        ]
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, updates: Sequence[Tensor]) -> list[Tensor]:
        """The results are overwritten by the next call."""
        self._repacking.pad(updates)
        if self._graph is not None:
            self._graph.replay()
        else:
            self._iterate()
        if self.as_graph and self._graph is None:  # recording runs nothing, and needs the pass above to come first
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._iterate()
        return self._repacking.unpad()

    def _iterate(self) -> None:
        padded = self._repacking.padded
        for matrices, lengths in zip(padded, self._lengths_by_batch, strict=True):
            torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True, out=lengths)
        self._lengths.clamp_(min=self.least_length)
        torch._foreach_div_(padded, self._lengths_by_batch)
        for batch in self._batches:
            batch.iterate(self.coefficients)
        torch._foreach_mul_(padded, self._scales)


class _Batch:
    """Matrices of one size, with the memory and the transposed views that their iteration needs."""

    def __init__(self, matrices: Tensor, dtype: torch.dtype) -> None:
        self.matrices = matrices
        both = matrices.to(dtype), torch.empty_like(matrices, dtype=dtype)  # in fp32, the first is `matrices` itself
        self.turns = [(x, x.mT) for x in both]
        self.gram, self.polynomial = (both[1].new_empty(*matrices.shape[:2], matrices.shape[1]) for _ in range(2))

    def iterate(self, coefficients: Sequence[tuple[float, float, float]]) -> None:
        now, following = self.turns
        if now[0] is not self.matrices:
            now[0].copy_(self.matrices)
        for a, b, c in coefficients:
            x, transposed = now
            torch.bmm(x, transposed, out=self.gram)
            torch.baddbmm(self.gram, self.gram, self.gram, beta=b, alpha=c, out=self.polynomial)
            torch.baddbmm(x, self.polynomial, x, beta=a, out=following[0])
            now, following = following, now
        if now[0] is not self.matrices:
            self.matrices.copy_(now[0])


def _gram_pays(matrices: Tensor, dtype: torch.dtype, steps: int) -> bool:
    """For large, long matrices on a CPU. It takes more operations, and each step magnifies its rounding."""
    _, short, long = matrices.shape
    is_precise = dtype == torch.float32 and steps <= 4
    return matrices.device.type == "cpu" and is_precise and short >= 96 and long >= 3 * short


class _GramBatch:
    """The same iteration for long matrices. Each step multiplies X by a polynomial of its Gram matrix, X times its
    transpose. So the steps can run on that small matrix, and X is multiplied once, by the polynomials' product.
    """

    def __init__(self, matrices: Tensor) -> None:
        self.matrices, self.transposed = matrices, matrices.mT
        count, side, _ = matrices.shape
        self.identity = torch.eye(side).expand(count, side, side)

    def iterate(self, coefficients: Sequence[tuple[float, float, float]]) -> None:
        gram, product = torch.bmm(self.matrices, self.transposed), self.identity
        for step, (a, b, c) in enumerate(coefficients, 1):
            rest = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)  # the polynomial is this plus a
            product = torch.baddbmm(product, rest, product, beta=a) if step > 1 else rest.add(product, alpha=a)
            if step < len(coefficients):
                half = torch.baddbmm(gram, rest, gram, beta=a)
                gram = torch.baddbmm(half, half, rest, beta=a)
        self.matrices.copy_(torch.bmm(product, self.matrices))


def _shaped_like(weight: Tensor, matrix: Tensor) -> Tensor:
    """The order of the columns makes no difference, and that of the weight's own memory is the quickest to copy."""
    if weight.ndim == 4 and not weight.is_contiguous():
        return matrix.reshape(weight.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)
    return matrix.reshape(weight.shape)
