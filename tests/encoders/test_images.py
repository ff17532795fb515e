import io
import os
import struct
import zlib

import numpy as np
import polars as pl
import pytest

from vfl.config.encoder import PixelEncoder
from vfl.encoders import list_images
from vfl.errors import DataError

pytest.importorskip("transformers")
tifffile = pytest.importorskip("tifffile")
Image = pytest.importorskip("PIL.Image")

from tests.encoders.tiny_models import noise, picture  # noqa: E402

PIXELS = PixelEncoder(size=16)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def tiff(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


def png16(array, claimed_side=None):
    """Write 16-bit RGB, which Pillow cannot."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    side = claimed_side or len(array)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in array)
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, [header, b"IDAT" + zlib.compress(rows), b"IEND"])
    )


def flat(pixels):
    return pixels.transpose(2, 0, 1).ravel()


def test_every_format_gives_the_same_pixels(run):
    rgb = noise(0)
    deep = rgb.astype(np.uint16) * 257
    files = [
        picture(rgb),
        picture(np.dstack([rgb, noise(1, (16, 16))])),
        png16(deep),
        tiff(rgb, compression="zlib"),
        tiff(deep.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", byteorder=">"),
        npy(rgb),
        npy(np.asfortranarray(deep.transpose(2, 0, 1))),
        npy(rgb / 255),
    ]
    np.testing.assert_allclose(run(files, PIXELS), [flat(rgb) / 255] * len(files), atol=1e-6)


def test_grey_is_shown_as_rgb(run):
    grey = noise(0, (16, 16))
    files = [picture(grey), picture(grey.astype(np.uint16) * 257), tiff(grey), npy(grey[None])]
    files.append(tiff(255 - grey, photometric="miniswhite"))
    np.testing.assert_allclose(run(files, PIXELS), [np.tile(grey.ravel(), 3) / 255] * 5, atol=1e-6)


def test_sixteen_bit_png_keeps_its_low_byte(run):
    deep = noise(0, dtype=np.uint16) % 4000
    features = run([png16(deep)], PixelEncoder(size=16, value_range=(1000, 3000)))
    np.testing.assert_allclose(features[0], flat((deep - 1000.0) / 2000).clip(0, 1), atol=1e-6)


@pytest.mark.parametrize("shape", [(13, 158, 158), (13, 8, 8), (13, 40, 60)])
def test_bands_are_chosen_in_either_layout(run, shape):
    scene = np.broadcast_to(200 * np.arange(13, dtype=np.uint16)[:, None, None], shape)
    last = scene.transpose(1, 2, 0)
    files = [npy(scene), npy(last), tiff(scene), tiff(last, planarconfig="contig")]
    features = run(files, PixelEncoder(size=2, bands=(3, 2, 12), value_range=(0, 4000)))
    np.testing.assert_allclose(features, [np.repeat([0.15, 0.1, 0.6], 4)] * 4, atol=1e-6)


def test_mixed_sizes_are_resized_whole(run):
    def halves(height, width):
        return np.repeat(np.uint8([[[250, 0, 0], [0, 0, 250]]]), width // 2, 1).repeat(height, 0)

    files = [picture(halves(9, 200), "JPEG"), picture(halves(300, 40)), npy(halves(8, 8) / 255)]
    images = run(files, PIXELS).reshape(3, 3, 16, 16)
    np.testing.assert_allclose(images[..., 0].mean(2), [[0.98, 0, 0]] * 3, atol=0.02)
    np.testing.assert_allclose(images[..., -1].mean(2), [[0, 0, 0.98]] * 3, atol=0.02)


def test_a_photograph_is_turned_upright(run):
    exif = Image.Exif()
    exif[0x0112] = 6
    features = run([picture(np.rot90(noise(0)), exif=exif)], PIXELS)
    np.testing.assert_allclose(features[0], flat(noise(0)) / 255, atol=1e-6)


def test_no_data_is_black(run):
    assert not run([npy(np.full((4, 4), np.nan))], PIXELS).any()


def test_paths_bytes_and_structs_agree(run, tmp_path):
    content = picture(noise(0))
    (tmp_path / "a.png").write_bytes(content)
    structs = [{"bytes": content, "path": "gone.png"}, {"bytes": None, "path": "a.png"}]
    for values in (["a.png", str(tmp_path / "a.png")], structs):
        np.testing.assert_array_equal(run(values, PIXELS), run([content] * 2, PIXELS))


BAD_FILES = {
    "not a JPEG": b"some text",
    "truncated": picture(noise(0))[:400],
    "not real numbers": npy(np.array([[{}]])),
    "13 bands; choose": npy(noise(0, (13, 4, 4))),
    "neither two nor three axes": npy(noise(0, (2, 3, 4, 4))),
    "is empty": npy(noise(0, (0, 4))),
    "exceeds 268,435,456": npy(noise(0, (4, 4))).replace(
        b"(4, 4), }        ", b"(99999, 99999), }"
    ),
    "exceeds": png16(noise(0), claimed_side=50_000),
    "set `value_range`": npy(np.full((4, 4), 900.0)),
}


@pytest.mark.parametrize("reason", BAD_FILES)
def test_an_unreadable_file_is_named_in_private(run, tmp_path, reason):
    (tmp_path / "secret.png").write_bytes(BAD_FILES[reason])
    with pytest.raises(DataError, match=reason) as failure:
        run(["secret.png"], PIXELS)
    assert "secret.png" in failure.value.detail
    assert "secret" not in failure.value.cause


def test_what_is_not_an_image_file_is_not_read(run, tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(2**30)
    for name, reason in [("pipe", "no such file"), ("gone", "no such file"), ("huge", "larger")]:
        with pytest.raises(DataError, match=f"{name}.png.*{reason}"):
            run([f"{name}.png"], PIXELS)


def test_bad_rows_are_named_by_id_or_number(run):
    good = picture(noise(0))
    with pytest.raises(DataError, match="id b of column 'column'"):
        run([good, b"junk"], PIXELS, ids=pl.Series(["a", "b"]))
    with pytest.raises(DataError, match="no image: row 2"):
        run([good, None], PIXELS)
    with pytest.raises(DataError, match="paths or bytes"):
        run([1, 2], PIXELS)
    with pytest.raises(DataError, match="no band 3"):
        run([good], PixelEncoder(bands=(3, 2, 1)))


def test_a_folder_is_listed_by_stem(tmp_path):
    (tmp_path / "part-0.parquet").touch()
    assert list_images(tmp_path) is None
    for name in ["b.JPG", "deep/a.1.tif", "._b.JPG", ".thumbnails/b.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    expected = [("a.1", str(tmp_path / "deep/a.1.tif")), ("b", str(tmp_path / "b.JPG"))]
    assert list_images(tmp_path).select("id", "image").rows() == expected
    (tmp_path / "deep/b.npy").touch()
    with pytest.raises(DataError, match=r"same id: .*b\.JPG and .*b\.npy"):
        list_images(tmp_path)
