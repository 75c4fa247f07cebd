"""Stored images as pixels. Decoding a PNG takes ten times as long as scoring it, so each is decoded at most once."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from refute.base.pictures import Pixels, decode_png
from refute.receipts.store import Store

# Pillow and zlib release the interpreter lock, so these threads work while the device does.
CODECS = ThreadPoolExecutor(min(os.cpu_count() or 1, 16), "refute-png")
MOST_SCRATCH_BYTES = 8 * 2**30


@dataclass(frozen=True)
class Pictures:
    """PNG files, or their pixels as (image, height, width, 3)."""

    data: list[bytes] | Pixels
    # The same pixels as a tensor that a GPU can fetch without the help of the thread that keeps it busy.
    pinned: Any = None

    def __iter__(self) -> Iterator[Image.Image]:
        return (decode_png(one) if isinstance(one, bytes) else Image.fromarray(one) for one in self.data)

    def sizes(self) -> list[tuple[int, int]]:
        return [decode_png(one).size if isinstance(one, bytes) else (one.shape[1], one.shape[0]) for one in self.data]

    def stack(self) -> Pixels:
        if isinstance(self.data, list):
            return np.stack(list(CODECS.map(lambda png: np.asarray(decode_png(png)), self.data)))
        return self.data


class PixelCache:
    """Keeps pixels in a nameless temporary file: it is not this process's memory, and it ends with the process."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._room = min(MOST_SCRATCH_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4)
        self._places: dict[str, tuple[int, tuple[int, ...]]] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self._file.close()

    def keep(self, images: Sequence[str], stack: Sequence[Pixels] | Pixels) -> None:
        with self._lock:
            for image, pixels in zip(images, stack, strict=False):
                end = self._file.seek(0, os.SEEK_END)
                if image not in self._places and end + pixels.nbytes <= self._room:
                    self._file.write(np.ascontiguousarray(pixels).data)
                    self._places[image] = (end, pixels.shape)

    def files(self, images: Sequence[str]) -> Pictures:
        return Pictures([self.store.read_image(image) for image in images])

    def pixels(self, images: Sequence[str]) -> Pictures:
        """For images of one size."""
        if not all(image in self._places for image in images):
            stack = self.files(images).stack()
            self.keep(images, stack)
            return Pictures(stack)
        stack = np.empty((len(images), *self._places[images[0]][1]), np.uint8)
        with self._lock:
            for image, pixels in zip(images, stack, strict=True):
                self._file.seek(self._places[image][0])
                self._file.readinto(pixels.data)
        return Pictures(stack)
