"""Checks and shrinks images. One that the model's API refuses would fail every later request."""

import base64
import contextlib
import io

from PIL import Image as Pillow
from PIL import ImageOps

from sayso.tools.base import Image

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_LONGEST_SIDE = 1568  # the model scales down to this anyway
_EXIF_ORIENTATION = 0x0112
_MAX_PIXELS = 50_000_000
_MAX_BYTES = 1_000_000


def normalize_image(encoded: str) -> Image | None:
    """The image, scaled down if need be, or None if it is broken or of another format."""
    for prepare in (bytes, _strip_png_metadata):
        with contextlib.suppress(OSError, ValueError, SyntaxError, Pillow.DecompressionBombError):
            return _load_and_resize(prepare(base64.b64decode(encoded)))
    return None


def _load_and_resize(data: bytes) -> Image:
    with Pillow.open(io.BytesIO(data), formats=_FORMATS) as picture:
        if picture.width * picture.height > _MAX_PIXELS:
            raise ValueError("too many pixels")
        picture.load()
        kind = str(picture.format)
        # A phone stores a photo on its side, with an EXIF tag that says how to rotate it.
        is_rotated = picture.getexif().get(_EXIF_ORIENTATION, 1) != 1
        is_large = max(picture.size) > _LONGEST_SIDE or len(data) > _MAX_BYTES
        if is_large or is_rotated or kind not in _FORMATS:
            ImageOps.exif_transpose(picture, in_place=True)
            picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            smaller = io.BytesIO()
            picture.convert("RGBA").save(smaller, "WEBP", quality=85)
            data, kind = smaller.getvalue(), "WEBP"
    return Image(f"image/{kind.lower()}", base64.b64encode(data).decode())


def _strip_png_metadata(data: bytes) -> bytes:
    """Drop a PNG's metadata chunks. Browsers skip a damaged one, but Pillow refuses the file."""
    kept, offset = [data[:8]], 8
    while offset < len(data):
        chunk = data[offset : offset + 12 + int.from_bytes(data[offset : offset + 4])]
        if chunk[4:8] in (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"):
            kept.append(chunk)
        offset += len(chunk)
    return b"".join(kept)
