"""An image file gives the pixels that it shows, or a message. tifffile writes the TIFFs."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from convsmith import load_transform
from convsmith.data.decoding import BrokenImage, Decoder
from tests.support import FOLDER, config_of, make_tree, picture, rows_of, succeed

COLOR = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
GRAY = COLOR[..., 0]


def decode(file, **settings):
    return np.asarray(Decoder(**settings).decode(file, file))


def assert_gray(found):
    np.testing.assert_array_equal(found, np.stack([GRAY] * 3, -1))


def scaled(pixels, bits, dtype=np.uint16):
    return np.rint(pixels / 255 * (2**bits - 1)).astype(dtype)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_shows_white(mode):
    ink = Image.fromarray(np.dstack([np.zeros_like(COLOR), 255 - GRAY]))
    (ink.quantize(method=Image.Quantize.FASTOCTREE) if mode == "P" else ink.convert(mode)).save("x.png")
    np.testing.assert_allclose(decode("x.png")[..., 0], GRAY, atol=32 if mode == "P" else 0)
    assert not np.any(config_of("data=folder", "+data.first_decoder=true").data.decoder().decode("x.png", "x"))


@pytest.mark.parametrize(
    ("bits", "dtype", "file"), [(10, "u2", "x.png"), (12, "u2", "x.tif"), (8, "i4", "x.tif"), (31, "i4", "x.tif")]
)
def test_deep_pixels_of_unknown_range_need_their_bit_depth(bits, dtype, file):
    Image.fromarray(scaled(GRAY, bits, dtype)).save(file)
    with pytest.raises(BrokenImage, match=rf"{file}.*data\.bit_depth"):
        decode(file)
    assert_gray(decode(file, bit_depth=bits))
    with pytest.raises(BrokenImage, match="does not fit"):
        decode(file, bit_depth=bits - 1)


def test_16_bit_colour_with_few_bits_is_named():
    tifffile.imwrite("x.tif", scaled(COLOR, 12), photometric="rgb")
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in scaled(COLOR, 12))
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", 8, 6, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    Path("x.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    for file in ("x.tif", "x.png"):
        with pytest.raises(BrokenImage, match="16-bit colour"):
            decode(file)


def test_a_12_bit_tiff_is_scaled_by_its_own_depth():
    pairs = scaled(GRAY, 12).reshape(-1, 2).astype(int)
    packed = b"".join((int(first) << 12 | int(second)).to_bytes(3, "big") for first, second in pairs)
    tifffile.imwrite("x.tif", np.frombuffer(packed.ljust(96, b"\0"), np.uint16).reshape(6, 8))
    with tifffile.TiffFile("x.tif", mode="r+b") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(12)
    assert_gray(decode("x.tif"))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("bits", [8, 16])
def test_white_is_zero_and_planar_tiffs(bits, compression):
    dtype = f"u{bits // 8}"
    tifffile.imwrite("x.tif", scaled(255 - GRAY, bits, dtype), photometric="miniswhite", compression=compression)
    assert_gray(decode("x.tif"))
    planes = scaled(COLOR, bits, dtype).transpose(2, 0, 1)
    tifffile.imwrite("x.tif", planes, photometric="rgb", planarconfig="separate", compression=compression)
    if (bits, compression) == (16, None):
        with pytest.raises(BrokenImage, match="planes"):
            decode("x.tif")
    else:
        np.testing.assert_array_equal(decode("x.tif"), COLOR)


@pytest.mark.parametrize(("settings", "turned"), [(["data.upright=false"], False), (["data=imagenet"], True)])
def test_prediction_turns_images_as_training_did_but_for_imagenet(settings, turned):
    make_tree("tree")
    succeed(*FOLDER, *settings, "data.root=tree", "recipe=folder", "recipe.epochs=1", "run_dir=run")
    exif = Image.Exif()
    exif[0x0112] = 3
    Path("new").mkdir()
    image = picture((128, 128, 128))
    image.paste("white", (0, 0, 40, 10))
    image.save("new/tagged.png", exif=exif), (image.rotate(180) if turned else image).save("new/as_meant.png")
    succeed("task=predict", "checkpoint=run", "input=new", "run_dir=out")
    first, second = (list(row.values())[1:] for row in rows_of("out/predictions.csv"))
    transform = load_transform("run")
    assert first == second and transform(Image.open("new/tagged.png")).equal(transform(Image.open("new/as_meant.png")))
