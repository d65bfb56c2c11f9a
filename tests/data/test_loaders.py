import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from convsmith.data.image_set import ArraySource, ImageSet
from convsmith.data.loaders import DecodingReader, ResidentReader, create_reader, read_few
from convsmith.data.samplers import TrainingSampler, evaluation_batches
from convsmith.data.transforms import EvalTransform, Normalize, TrainTransform, _scale_and_aspect

CPU = torch.device("cpu")


def noise(*shape):
    return np.random.default_rng(0).integers(1, 256, shape, dtype=np.uint8)


@given(st.integers(2, 300), st.integers(1, 8), st.integers(0, 44), st.integers(0, 2**32 - 1), st.data())
def test_ranks_share_each_batch_and_see_every_image_once(num_images, world_size, extra, seed, data):
    sampler = TrainingSampler(num_images, 2 * world_size + extra, seed)
    steps = sampler.steps_per_epoch
    whole = list(sampler.batches(0, 2 * steps))
    shares = [sampler.batches(0, 2 * steps, rank, world_size) for rank in range(world_size)]
    for batch, parts in zip(whole, zip(*shares, strict=True), strict=True):
        assert np.concatenate([part.indices for part in parts]).tolist() == batch.indices.tolist()
        assert all(len(part.indices) != 1 and part.total == len(batch.indices) for part in parts)
    assert sorted(np.concatenate([batch.indices for batch in whole[steps:]])) == list(range(num_images))
    start = data.draw(st.integers(0, 2 * steps - 1))
    rejoined = next(sampler.batches(start, start + 1))
    assert (rejoined.indices == whole[start].indices).all() and (rejoined.seeds == whole[start].seeds).all()


@given(st.integers(1, 300), st.integers(1, 60), st.integers(1, 8))
def test_evaluation_sees_each_image_once_in_as_many_steps_on_each_rank(num_images, batch_size, world_size):
    shares = [evaluation_batches(num_images, batch_size, rank, world_size) for rank in range(world_size)]
    assert sorted(np.concatenate([batch.indices for share in shares for batch in share])) == list(range(num_images))
    assert len({len(share) for share in shares}) == 1


def test_resident_batches_are_uniform_padded_crops_and_flips():
    pixels = noise(1, 8, 8, 3)
    images = ImageSet(ArraySource(pixels), np.zeros(5000, int), np.zeros(5000, np.int64))
    transform = TrainTransform(EvalTransform(8, 1), "pad", 2, 1, True, "none")
    batch = next(ResidentReader(images, transform, CPU).read(TrainingSampler(5000, 5000, 0).batches(0, 1)))
    padded = np.pad(pixels[0], ((2, 2), (2, 2), (0, 0)))
    crops = [padded[y : y + 8, x : x + 8][:, ::step] for y in range(5) for x in range(5) for step in (1, -1)]
    counts = [int((batch.pixels.numpy() == crop).all((1, 2, 3)).sum()) for crop in crops]
    assert sum(counts) == 5000 and min(counts) > 60 and max(counts) < 140


@pytest.mark.parametrize("stored", [(8, 8), (16, 16), (11, 20)])
def test_both_readers_give_the_same_batches(stored):
    images = ImageSet.whole(ArraySource(noise(20, *stored, 3)), range(20))
    transform, sampler = TrainTransform(EvalTransform(8, 1), "pad", 4, 1, True, "none"), TrainingSampler(20, 8, 3)
    readers = create_reader(images, transform, CPU, 2), DecodingReader(images, transform, CPU, 2)
    assert isinstance(readers[0], ResidentReader)
    for one, other in zip(*(reader.read(sampler.batches(0, 6)) for reader in readers), strict=True):
        assert torch.equal(one.pixels, other.pixels) and torch.equal(one.labels, other.labels)


@pytest.mark.parametrize("crop", ["pad", "resized"])
def test_a_few_batches_are_those_that_a_reader_of_all_images_gives(crop):
    images = ImageSet.whole(ArraySource(noise(50, 8, 8, 3)), np.arange(50) % 7)
    transform = TrainTransform(EvalTransform(8, 1), crop, 2, 1, True)
    drawn = list(TrainingSampler(50, 6, 0, balanced_by=images.labels).batches(7, 11))
    wanted = create_reader(images, transform, CPU, 0).read(drawn)
    for one, other in zip(read_few(images, drawn, transform, CPU, 0), wanted, strict=True):
        assert torch.equal(one.pixels, other.pixels) and torch.equal(one.labels, other.labels)
        assert one.indices.tolist() == other.indices.tolist()


@pytest.mark.parametrize("shape", [(375, 500), (500, 333), (227, 227), (90, 301)])
def test_evaluation_input_is_torchvisions(shape):
    image, mean, std = Image.fromarray(noise(*shape, 3)), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    steps = transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), transforms.Normalize(mean, std)
    ours = Normalize([255 * m for m in mean], [255 * s for s in std])(EvalTransform(224, 0.875)(image)[None])[0]
    torch.testing.assert_close(ours, transforms.Compose(steps)(image))


def test_a_thin_strip_is_not_enlarged_whole():
    assert EvalTransform(224, 0.875)(Image.new("RGB", (1, 1_000_000), (1, 2, 3))).unique().tolist() == [1, 2, 3]


def test_random_crops_are_distributed_as_torchvisions():
    image = Image.new("RGB", (500, 300))
    ours = np.array([_scale_and_aspect(random.Random(seed), image, 0.08) for seed in range(2000)])
    boxes = [transforms.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(2000)]
    theirs = np.array([(left, top, left + width, top + height) for top, left, height, width in boxes])
    np.testing.assert_allclose([ours.mean(0), ours.std(0)], [theirs.mean(0), theirs.std(0)], atol=8)


@pytest.mark.parametrize("policy", ["autoaugment_cifar10", "autoaugment_imagenet", "trivialaugment"])
def test_a_policy_is_drawn_per_image_from_its_seed(policy):
    images = ImageSet(ArraySource(noise(1, 16, 16, 3)), np.zeros(32, int), np.zeros(32, np.int64))
    reader = DecodingReader(images, TrainTransform(EvalTransform(16, 1), "none", 0, 1, False, policy), CPU, 0)
    first, again = (next(reader.read(TrainingSampler(32, 32, 0).batches(0, 1))).pixels for _ in range(2))
    assert torch.equal(first, again) and len(first.unique(dim=0)) > 10


@given(st.integers(2, 3000), st.integers(2, 300))
def test_no_batch_is_much_smaller_or_larger_than_the_others(num_images, batch_size):
    sampler = TrainingSampler(num_images, batch_size, 0)
    sizes = [batch.total for batch in sampler.batches(0, sampler.steps_per_epoch)]
    assert sum(sizes) == num_images and set(sizes[:-2]) <= {batch_size}
    assert min(sizes) >= min(num_images, batch_size / 2) and max(sizes) <= batch_size + 1


def test_imagenets_last_15_images_are_shared():
    assert [batch.total for batch in TrainingSampler(1_281_167, 128, 0).batches(10_007, 10_010)] == [128, 72, 71]
