"""Makes an image safe to keep in a history. One that the API refused would be refused for ever."""

import base64
import contextlib
import io

from PIL import Image as Pillow
from PIL import ImageOps

from sayso.tools.base import Image

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_LONGEST_SIDE = 1568  # the model scales down to this anyway
_ORIENTATION = 0x0112
_MOST_PIXELS = 50_000_000
_MOST_BYTES = 1_000_000


def normalize_image(encoded: str) -> Image | None:
    """The image, scaled down if need be, or None if it is broken or of another format."""
    for prepare in (bytes, _bare_png):
        with contextlib.suppress(OSError, ValueError, SyntaxError, Pillow.DecompressionBombError):
            return _checked(prepare(base64.b64decode(encoded)))
    return None


def _checked(data: bytes) -> Image:
    with Pillow.open(io.BytesIO(data), formats=_FORMATS) as picture:
        if picture.width * picture.height > _MOST_PIXELS:
            raise ValueError("too many pixels")
        picture.load()
        # A phone stores a photo on its side, with a note of how to turn it.
        kind, is_turned = str(picture.format), picture.getexif().get(_ORIENTATION, 1) != 1
        is_large = max(picture.size) > _LONGEST_SIDE or len(data) > _MOST_BYTES
        if is_large or is_turned or kind not in _FORMATS:
            ImageOps.exif_transpose(picture, in_place=True)
            picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            smaller = io.BytesIO()
            picture.convert("RGBA").save(smaller, "WEBP", quality=85)
            data, kind = smaller.getvalue(), "WEBP"
    return Image(f"image/{kind.lower()}", base64.b64encode(data).decode())


def _bare_png(data: bytes) -> bytes:
    """Without its metadata. Browsers pass over a damaged piece of that, and Pillow does not."""
    kept, at = [data[:8]], 8
    while at < len(data):
        chunk = data[at : at + 12 + int.from_bytes(data[at : at + 4])]
        if chunk[4:8] in (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"):
            kept.append(chunk)
        at += len(chunk)
    return b"".join(kept)
