"""The demo's routes, over HTTP."""

import hashlib
import io
import random
import struct
import zlib

import pytest
from PIL import Image, ImageCms

RED, BLUE = (255, 0, 0), (0, 0, 255)


def encode(picture, format="PNG", **options):
    picture.save(output := io.BytesIO(), format, **options)
    return output.getvalue()


def halves(mode="RGB", left=RED, right=BLUE):
    picture = Image.new(mode, (400, 200), left)
    picture.paste(Image.new(mode, (200, 200), right), (200, 0))
    return picture


def thumbnail(demo, data):
    response = demo.web.post("/thumbnail?size=100", content=data)
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "image/png"
    return Image.open(io.BytesIO(response.content))


def refusal(demo, data, path="/thumbnail"):
    response = demo.web.post(path, content=data)
    return response.status_code, response.json()["detail"]


def near(*colour):
    return pytest.approx(colour, abs=4)


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        *[("RGB", format) for format in ("JPEG", "PNG", "WEBP", "TIFF", "BMP")],
        *[("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("P", "GIF")],
    ],
)
def test_a_thumbnail_keeps_shape_and_colours(demo, mode, format):
    small = thumbnail(demo, encode(halves().convert(mode), format))
    assert (small.size, small.mode) == ((100, 50), "RGB")
    assert small.getpixel((20, 25)) == near(*RED)
    assert small.getpixel((80, 25)) == near(*BLUE)


@pytest.mark.parametrize("format", ["JPEG", "TIFF", "PNG", "WEBP"])
def test_a_photo_is_turned_upright_and_loses_its_exif(demo, format):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "a camera"  # Turn it clockwise.
    small = thumbnail(demo, encode(halves(), format, exif=exif))
    assert small.size == (50, 100)
    assert small.getpixel((25, 20)) == near(*RED)
    assert not small.getexif()


@pytest.mark.parametrize(
    ("mode", "format"), [("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("RGBA", "GIF")]
)
def test_transparency_is_kept_and_hidden_colour_does_not_bleed(demo, mode, format):
    picture = halves("RGBA", (255, 255, 255, 255), (0, 0, 0, 0)).convert(mode)
    small = thumbnail(demo, encode(picture, format))
    row = [small.getpixel((x, 25)) for x in range(100)]
    assert (row[20][3], row[80][3]) == (255, 0)
    assert min(red for red, _, _, alpha in row if alpha > 16) > 240


@pytest.mark.parametrize(("mode", "format"), [("I;16", "PNG"), ("I;16", "TIFF"), ("I;16B", "TIFF")])
def test_sixteen_bit_levels_are_scaled_not_clipped(demo, mode, format):
    small = thumbnail(demo, encode(halves("I", 0x4040, 0xFFFF).convert(mode), format))
    assert (small.getpixel((20, 25)), small.getpixel((80, 25))) == ((64,) * 3, (255,) * 3)


@pytest.mark.parametrize(("clear", "solid"), [(0x4000, 0xFFFF), (0x4000, 0x4001), (0, 1)])
def test_sixteen_bit_transparency_is_kept(demo, clear, solid):
    small = thumbnail(demo, encode(halves("I;16", clear, solid), transparency=clear))
    assert (small.getpixel((20, 25))[3], small.getpixel((80, 25))[3]) == (0, 255)


def test_a_colour_profile_is_kept_only_where_it_still_applies(demo):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for mode, kept in ("RGB", profile), ("CMYK", None):
        small = thumbnail(demo, encode(halves().convert(mode), "JPEG", icc_profile=profile))
        assert small.info.get("icc_profile") == kept


@pytest.mark.parametrize(
    ("shape", "size", "expected"),
    [((1920, 4), 256, (256, 1)), ((4, 1920), 256, (1, 256)), ((400, 200), 1, (1, 1))],
)
def test_a_short_side_keeps_one_pixel(demo, shape, size, expected):
    response = demo.web.post(f"/thumbnail?size={size}", content=encode(Image.new("RGB", shape)))
    assert Image.open(io.BytesIO(response.content)).size == expected


def test_a_picture_can_come_in_a_form(demo):
    response = demo.web.post("/thumbnail?size=100", files={"any name": encode(halves())})
    assert Image.open(io.BytesIO(response.content)).size == (100, 50)


def test_a_form_that_is_not_one_small_field_is_refused(demo):
    two = demo.web.post("/thumbnail", files={"a": b"1", "b": b"2"})
    assert (two.status_code, two.json()["detail"]) == (400, "The form must have one field, not 2.")
    for kind in "multipart/form-data", "multipart/form-data; boundary=x":
        broken = demo.web.post("/thumbnail", content=b"hello", headers={"content-type": kind})
        assert broken.status_code == 400
    assert demo.web.post("/hash", files={"password": bytes(1025)}).status_code == 413


def test_the_schema_describes_the_uploads(demo):
    paths = demo.web.get("/openapi.json").json()["paths"]
    for path in "/thumbnail", "/hash":
        kinds = paths[path]["post"]["requestBody"]["content"]
        assert list(kinds) == ["application/octet-stream", "multipart/form-data"]
    assert list(paths["/thumbnail"]["post"]["responses"]["200"]["content"]) == ["image/png"]


def test_a_small_picture_is_not_enlarged(demo):
    assert thumbnail(demo, encode(Image.new("1", (3, 1)))).size == (3, 1)


@pytest.mark.parametrize("data", [b"hello", b"<svg/>", encode(halves(), "EPS")], ids=len)
def test_what_is_no_picture_gets_415(demo, data):
    assert refusal(demo, data) == (
        415,
        "The body is not a picture in JPEG, PNG, GIF, WEBP, TIFF, BMP.",
    )


def test_samples_of_no_fixed_range_get_415(demo):
    assert refusal(demo, encode(halves("F", 0.2, 0.9), "TIFF"))[0] == 415


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP"])
def test_a_truncated_picture_gets_422(demo, format):
    data = encode(Image.frombytes("L", (200, 200), random.Random(0).randbytes(40_000)), format)
    status, detail = refusal(demo, data[: len(data) // 2])
    assert (status, detail.partition(":")[0]) == (422, "The picture is damaged")


def test_damaged_exif_gets_422(demo):
    exif = Image.Exif()
    exif[0x0112], exif[0x011A] = 6, 72.0
    # The resolution, a fraction, is relabelled as the camera's make, which should be text.
    damaged = exif.tobytes().replace(b"\x01\x1a", b"\x01\x0f")
    assert refusal(demo, encode(halves(), "JPEG", exif=damaged))[0] == 422


@pytest.mark.parametrize("side", [7_100, 100_000])
def test_a_small_file_of_too_many_pixels_gets_413(demo, side):
    data = bytearray(encode(Image.new("1", (1, 1))))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    assert refusal(demo, bytes(data)) == (413, "The picture has more than 50,000,000 pixels.")


@pytest.mark.parametrize("declared", [True, False], ids=["declared", "chunked"])
def test_too_large_an_upload_gets_413(demo, declared):
    chunks = [bytes(2**20)] * 20 + [b"x"]
    body = b"".join(chunks) if declared else iter(chunks)
    assert refusal(demo, body) == (413, "The body is larger than 20,971,520 bytes.")


def test_an_empty_body_a_bad_size_and_a_long_password_are_refused(demo):
    assert refusal(demo, b"") == (400, "The body is empty.")
    assert refusal(demo, encode(halves()), "/thumbnail?size=0")[0] == 422
    assert refusal(demo, bytes(1025), "/hash")[0] == 413


@pytest.mark.parametrize("in_form", [False, True], ids=["body", "form"])
def test_a_hash_can_be_verified(demo, in_form):
    password = "pässword".encode()
    upload = {"files": {"password": (None, password)}} if in_form else {"content": password}
    name, n, r, p, salt, key = demo.web.post("/hash", **upload).json()["hash"].split("$")
    costs = {"n": int(n), "r": int(r), "p": int(p), "maxmem": 2**26, "dklen": 32}
    assert (name, key) == (
        "scrypt",
        hashlib.scrypt(password, salt=bytes.fromhex(salt), **costs).hex(),
    )


def test_the_front_page_and_health_are_served(demo):
    assert demo.web.get("/").headers["content-type"].startswith("text/html")
    assert demo.web.get("/health").json() == {"ready": 4, "busy": 0, "queued": 0}
