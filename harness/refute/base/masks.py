"""Read the region that a mask image marks, however it was saved."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from refute.base.errors import PlanError
from refute.base.pictures import Pixels, flattened, open_upright

WHITE = 255
# Under a fifth of white, a value is far more often a class number than a strength.
FAINTEST_GREY = 51
# JPEG and colour management leave a grey's channels this far apart.
GREY_SPREAD = 24
# A picture with more colours than this is no map of classes.
MOST_CLASSES = 32
# A figure that stands on the bottom edge still leaves three sides to its background.
SURROUNDING_SHARE = 0.75
SAVE_AS = "Save the region in white, on black."


def read_mask(data: bytes, name: str) -> Pixels:
    """The strength at each pixel, from 0 to 255."""
    image = open_upright(io.BytesIO(data), f"the mask {name}")
    if image.mode.startswith("I") and np.asarray(image).max() <= WHITE:
        image = image.convert("L")
    grey = _strengths(image, name)
    if not grey.any():
        raise PlanError(f"the mask {name} is all black, so nothing would be steered")
    if grey.max() == 1:
        return grey * np.uint8(WHITE)
    # White may be among class numbers: segmentation sets use it for unlabelled outlines.
    greys, whites = grey[(grey > 0) & (grey < WHITE)], np.count_nonzero(grey == WHITE)
    if greys.size > whites / 4 and greys.max() < FAINTEST_GREY and not (whites and grey.all()):
        levels = ", ".join(map(str, np.unique(greys)[:5]))
        raise PlanError(f"the mask {name} has values such as {levels} of 255, which look like class numbers. {SAVE_AS}")
    return grey


def brightness(data: bytes, name: str) -> Pixels:
    """The picture in grey, over black. For a mask in grey, this is what `read_mask` gives."""
    return np.asarray(flattened(open_upright(io.BytesIO(data), name), "black").convert("L"))


def surrounds_a_shape(mask: Pixels) -> bool:
    lit = mask > mask.max() / 2
    border = np.concatenate([lit[0], lit[-1], lit[:, 0], lit[:, -1]])
    return bool(border.mean() >= SURROUNDING_SHARE and not lit.all())


def _strengths(image: Image.Image, name: str) -> Pixels:
    if image.has_transparency_data and not image.mode.startswith("I"):
        rgba = np.asarray(image.convert("RGBA"))
        alpha = rgba[..., 3]
        if alpha.min() < alpha.max() / 2 and not _is_a_mask_itself(rgba[alpha == alpha.max()][:, :3]):
            return np.asarray((alpha / alpha.max() * WHITE).round(), np.uint8)
    shown = flattened(image, "black")
    pixels = np.asarray(shown)
    lit = pixels.any(-1)
    colours = _count_colours(pixels[lit])
    # One class of the usual segmentation palette is drawn in grey.
    has_coloured_palette = image.mode == "P" and not _is_grey(np.reshape(image.getpalette() or [], (-1, 3)))
    if colours == 1 and (has_coloured_palette or np.ptp(pixels[lit][0]) > GREY_SPREAD):
        return np.asarray(lit * WHITE, np.uint8)
    if not _is_grey(pixels):
        raise PlanError(
            f"the mask {name} has {colours:,} colours other than black, so its region is unclear. {SAVE_AS}"
        )
    return np.asarray(shown.convert("L"))


def _is_a_mask_itself(opaque: Pixels) -> bool:
    """Whether the opaque pixels' colours matter. Those of a brush stroke or a cut-out photograph do not."""
    if (colours := _count_colours(opaque)) > MOST_CLASSES:
        return _is_grey(opaque) and bool(np.isin(opaque, (0, WHITE)).mean() > 0.5)
    return colours > 1 or (_is_grey(opaque) and bool(opaque.max() >= FAINTEST_GREY))


def _is_grey(pixels: NDArray[np.integer]) -> bool:
    return bool((np.ptp(pixels, axis=-1) <= GREY_SPREAD).all())


def _count_colours(pixels: Pixels) -> int:
    return len(np.unique(pixels @ np.array([1 << 16, 1 << 8, 1], np.int32)))
