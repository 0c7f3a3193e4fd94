"""What the workers run."""

import ctypes
import hashlib
import io
import os
import re
import resource
import warnings

from PIL import Image, ImageOps, UnidentifiedImageError

from glasspool import register

# Pillow reads many more, some of them by running other programs.
FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP")
MAX_PIXELS = 50_000_000
SCRYPT = {"n": 2**15, "r": 8, "p": 6}

Image.MAX_IMAGE_PIXELS = MAX_PIXELS


class BadPicture(Exception):
    """The upload is at fault. `status` is the HTTP status that says how."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@register
def thumbnail(data: bytes, size: int) -> bytes:
    """A PNG that fits in a square of `size` pixels."""
    picture = _to_rgb(_decode(data, size))
    scale = min(size / max(picture.size), 1)
    # Pillow's own `thumbnail` can round a short side down to nothing.
    width, height = (max(round(side * scale), 1) for side in picture.size)
    picture = picture.resize((width, height), reducing_gap=2)
    picture.save(output := io.BytesIO(), "PNG")
    return output.getvalue()


def _decode(data: bytes, size: int) -> Image.Image:
    try:
        # Pillow only warns until a picture has twice the pixels allowed.
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            picture = Image.open(io.BytesIO(data), formats=FORMATS)
            picture.draft(None, (4 * size, 4 * size))
            picture.load()
            ImageOps.exif_transpose(picture, in_place=True)
    except UnidentifiedImageError:
        raise BadPicture(415, f"The body is not a picture in {', '.join(FORMATS)}.") from None
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise BadPicture(413, f"The picture has more than {MAX_PIXELS:,} pixels.") from None
    except Exception as error:  # Damaged metadata makes Pillow raise errors of any kind.
        raise BadPicture(422, f"The picture is damaged: {error}") from error
    return picture


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode in ("I", "F"):
        raise BadPicture(415, "Signed and 32-bit samples have no fixed white. Use 8 or 16 bits.")
    if picture.mode not in ("RGB", "RGBA", "P"):
        picture.info.pop("icc_profile", None)  # It describes colours that are not RGB.
    if picture.mode.startswith("I;16"):
        # Converting alone would clip every level above 255 to white, the transparent one too.
        clear = picture.info.pop("transparency", None)
        levels = picture.convert("I")
        picture = levels.point(lambda level: level / 257).convert("L")
        if clear is not None:
            picture.putalpha(levels.point([255 * (level != clear) for level in range(2**16)], "L"))
    return picture.convert("RGBA" if picture.has_transparency_data else "RGB")


@register
def hash_password(password: bytes) -> str:
    """`scrypt$n$r$p$salt$key`, the last two in hex."""
    salt = os.urandom(16)
    key = hashlib.scrypt(password, salt=salt, maxmem=2**26, dklen=32, **SCRYPT)
    return "$".join(["scrypt", *map(str, SCRYPT.values()), salt.hex(), key.hex()])


@register
def hang() -> None:
    """Backtracks for ever in C code that holds the GIL, where no thread could be stopped."""
    re.fullmatch(r"(\w+ ?)+", "a" * 64 + "!")


@register
def crash() -> None:
    """Reads a null pointer, as a faulty C extension might."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)
