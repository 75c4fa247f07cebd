"""PNG files that differ in nothing but their pixels. Pillow can neither pad a file nor vary its filters."""

import hashlib
import struct
import zlib

import numpy as np

from refute.base.pictures import Pixels

SIGNATURE = b"\x89PNG\r\n\x1a\n"
BIT_DEPTH, TRUECOLOUR = 8, 2
# Even the least compressible image gets this much noise, so that no file stands out.
LEAST_PADDING = 1024


def noise(secret: str, count: int) -> bytes:
    return hashlib.shake_256(secret.encode()).digest(count)


def compress(pixels: Pixels, secret: str, turn: int) -> bytes:
    """Each row takes a filter at random. Under another `turn` every row takes another, and so other bytes."""
    height = len(pixels)
    framed = np.pad(pixels, ((1, 0), (1, 0), (0, 0))).astype(np.int16)
    left, above = framed[1:, :-1], framed[:-1, 1:]
    choice = (np.frombuffer(noise(f"{secret} filters", height), np.uint8) % 3 + turn) % 3
    # PNG's filter types 1, 2 and 3.
    predicted = np.stack([left, above, (left + above) // 2])[choice, np.arange(height)]
    rows = (framed[1:, 1:] - predicted).astype(np.uint8).reshape(height, -1)
    return zlib.compress(np.column_stack([choice + 1, rows]).tobytes(), level=4)


def padded(size: tuple[int, int], compressed: bytes, longest: int, secret: str) -> bytes:
    """Decoders ignore what trails the rows (PNG 3, 11.2.3). It is noise, so a zip cannot shrink it."""
    data = compressed + noise(f"{secret} padding", longest + LEAST_PADDING - len(compressed))
    header = struct.pack(">IIBBBBB", *size, BIT_DEPTH, TRUECOLOUR, 0, 0, 0)
    return SIGNATURE + _chunk(b"IHDR", header) + _chunk(b"IDAT", data) + _chunk(b"IEND", b"")


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
