"""What each animal looks like.

Lengths are in head radii from the centre of the head, with y pointing down. Every blob is mirrored left to
right. No colour here is magenta and no muzzle is red: the pixel reader finds cheeks and mouths by those hues.
"""

from typing import NamedTuple


class Blob(NamedTuple):
    """An ellipse, leaning outwards by `lean` degrees, that `taper` sharpens at its top (1) or bottom (-1)."""

    colour: int
    x: float
    y: float
    half_width: float
    half_height: float
    lean: float = 0
    taper: float = 0


class Look(NamedTuple):
    fur: int
    muzzle: int
    behind: tuple[Blob, ...] = ()  # ears, horns and manes
    markings: tuple[Blob, ...] = ()  # clipped to the head
    front: tuple[Blob, ...] = ()  # over the muzzle
    head: tuple[float, float] = (1, 0.94)  # half-width and half-height; the larger is 1
    eyes: tuple[float, float] = (0.42, -0.22)


INK, WHITE, CREAM, PEACH = 0x2A2626, 0xFCFAF4, 0xFBEED2, 0xF6CDB0
YELLOW, AMBER, COCOA, SLATE = 0xFDE06A, 0xEFAE2E, 0x65472F, 0x4B4F55

NOSE = (Blob(INK, 0, 0.15, 0.16, 0.11, taper=-0.3),)
NOSTRILS = (Blob(SLATE, 0.16, 0.2, 0.06, 0.055),)
BEAK = (Blob(AMBER, 0, 0.05, 0.24, 0.27, taper=-0.6),)
WHISKERS = (*NOSE, Blob(SLATE, 0.9, 0.5, 0.025, 0.3, 100), Blob(SLATE, 0.82, 0.68, 0.025, 0.28, 118))
MASK = (Blob(INK, 0.47, -0.18, 0.27, 0.33, -35),)
JOWLS = (Blob(WHITE, 0.6, 0.55, 0.6, 0.48),)
SPOTS = (Blob(COCOA, 0, -0.68, 0.11, 0.1), Blob(COCOA, 0.4, -0.66, 0.1, 0.08), Blob(COCOA, 0.82, -0.2, 0.09, 0.1))
STRIPES = (Blob(INK, 0, -0.78, 0.09, 0.34), Blob(INK, 0.36, -0.78, 0.07, 0.24), Blob(INK, 0.9, -0.16, 0.07, 0.26, 80))
LONG, WIDE = (0.88, 1.0), (1.0, 0.88)


def ears(
    colour: int, inner: int, x: float, y: float, width: float, height: float, lean: float = 0, taper: float = 0
) -> tuple[Blob, Blob]:
    outer = Blob(colour, x, y, width, height, lean, taper)
    return outer, outer._replace(colour=inner, half_width=0.55 * width, half_height=0.66 * height)


def pointed_ears(colour: int, inner: int, height: float = 0.55) -> tuple[Blob, Blob]:
    return ears(colour, inner, 0.64, -0.84, 0.3, height, 24, 0.7)


def round_ears(colour: int, inner: int, radius: float = 0.32) -> tuple[Blob, Blob]:
    return ears(colour, inner, 0.74, -0.74, radius, radius)


def side_ears(colour: int, inner: int) -> tuple[Blob, Blob]:
    return ears(colour, inner, 1.04, -0.42, 0.2, 0.4, 78, 0.25)


TEST = {
    "dog": Look(
        0xE0B075,
        WHITE,
        (Blob(COCOA, 1.0, -0.15, 0.3, 0.66, -14, 0.2),),
        (Blob(WHITE, 0, -0.3, 0.15, 0.7, taper=0.4),),
        NOSE,
    ),
    "cat": Look(
        0x9C9FA3,
        WHITE,
        pointed_ears(0x9C9FA3, PEACH, 0.5),
        (Blob(SLATE, 0, -0.76, 0.07, 0.24), Blob(SLATE, 0.24, -0.76, 0.06, 0.19)),
        WHISKERS,
        WIDE,
    ),
    "lion": Look(
        0xF2C25E,
        CREAM,
        (
            Blob(0xA9662A, 0, -0.05, 1.3, 1.38),
            Blob(0xA9662A, 0.62, -0.62, 0.66, 0.66),
            Blob(0xA9662A, 0.78, 0.42, 0.66, 0.66),
            *round_ears(0xF2C25E, COCOA, 0.25),
        ),
        (),
        NOSE,
    ),
    "tiger": Look(0xF59A30, WHITE, round_ears(0xF59A30, INK, 0.28), STRIPES, NOSE),
    "wolf": Look(0x6F7C88, WHITE, pointed_ears(0x6F7C88, INK, 0.66), JOWLS, NOSE),
    "bear": Look(0x93653D, CREAM, round_ears(0x93653D, PEACH), (), NOSE),
    "horse": Look(
        0xB0733A,
        CREAM,
        (*ears(0xB0733A, COCOA, 0.52, -1.0, 0.19, 0.42, 14, 0.5), Blob(INK, 0, -1.0, 0.3, 0.3)),
        (Blob(WHITE, 0, -0.2, 0.12, 0.5), Blob(INK, 0, -0.9, 0.32, 0.34, taper=-0.5)),
        NOSTRILS,
        LONG,
    ),
    "crocodile": Look(
        0x4E8F45,
        0xD5E8A0,
        (Blob(0x4E8F45, 0.45, -0.68, 0.34, 0.36), Blob(0x2F6332, 0, -1.0, 0.14, 0.3, taper=0.8)),
        (),
        (*NOSTRILS, Blob(WHITE, 0.62, 0.6, 0.08, 0.15, taper=-0.8)),
        WIDE,
        (0.45, -0.64),
    ),
    "shark": Look(
        0x5583AD,
        WHITE,
        (Blob(0x416A92, 0, -1.05, 0.3, 0.6, taper=0.85), Blob(0x416A92, 1.05, 0.7, 0.22, 0.52, 118, 0.7)),
        JOWLS,
        (),
        eyes=(0.54, -0.24),
    ),
    "hippopotamus": Look(
        0x8C91A8,
        0xCFD2E0,
        ears(0x8C91A8, PEACH, 0.66, -0.88, 0.17, 0.22, 25),
        (Blob(0xCFD2E0, 0, 0.5, 0.92, 0.56),),
        (Blob(SLATE, 0.27, 0.13, 0.08, 0.07),),
        eyes=(0.36, -0.38),
    ),
    "monkey": Look(
        0x7A5230,
        0xF7DFBC,
        ears(0x7A5230, 0xF7DFBC, 1.08, -0.08, 0.32, 0.32),
        (Blob(0xF7DFBC, 0.34, -0.16, 0.42, 0.48),),
        NOSTRILS,
        eyes=(0.36, -0.2),
    ),
    "fox": Look(0xEB7F2B, WHITE, pointed_ears(0xEB7F2B, INK, 0.68), JOWLS, NOSE, WIDE),
    "rabbit": Look(0xF1ECE4, WHITE, ears(0xF1ECE4, PEACH, 0.42, -1.18, 0.23, 0.62, 10), (), WHISKERS),
    "cow": Look(
        WHITE,
        0xF7D9C0,
        (*side_ears(INK, PEACH), Blob(YELLOW, 0.55, -1.0, 0.12, 0.3, 22, 0.6)),
        (Blob(INK, 0.66, -0.52, 0.42, 0.44),),
        NOSTRILS,
    ),
    "frog": Look(0x77C043, 0xE4F2B0, (Blob(0x77C043, 0.54, -0.72, 0.36, 0.36),), (), NOSTRILS, WIDE, (0.54, -0.72)),
    "parrot": Look(
        0x1FA88F,
        YELLOW,
        (Blob(YELLOW, 0, -1.15, 0.14, 0.42), Blob(0x2775D0, 0.28, -1.08, 0.13, 0.36, 28)),
        (Blob(WHITE, 0.44, -0.22, 0.3, 0.32),),
        (Blob(SLATE, 0, 0.05, 0.22, 0.27, taper=-0.6),),
        (0.94, 1),
    ),
    "eagle": Look(
        WHITE,
        YELLOW,
        (Blob(COCOA, 0, 1.55, 1.35, 0.95), Blob(WHITE, 0.45, 0.85, 0.24, 0.4, -15, -0.7)),
        (Blob(COCOA, 0.42, -0.48, 0.06, 0.28, 72),),
        BEAK,
        (0.94, 1),
    ),
    "snake": Look(
        0xA3B337,
        0xF3F0B5,
        (Blob(0x5F7A26, 0, 0.25, 1.3, 1.15, taper=-0.25),),
        (Blob(0x5F7A26, 0, -0.62, 0.18, 0.26),),
        NOSTRILS,
        WIDE,
        (0.54, -0.24),
    ),
    "seal": Look(
        0xB4BFC6,
        WHITE,
        (Blob(0x8D99A2, 1.0, 1.25, 0.22, 0.46, 70),),
        (Blob(0x8D99A2, 0.3, -0.58, 0.09, 0.06),),
        WHISKERS,
    ),
    "otter": Look(
        0x7D6049,
        CREAM,
        ears(0x7D6049, INK, 0.92, -0.48, 0.18, 0.18),
        (Blob(CREAM, 0, 0.6, 0.95, 0.58),),
        WHISKERS,
        WIDE,
    ),
}
CALIBRATION = {
    "goat": Look(
        0xE6DECB,
        WHITE,
        (
            *side_ears(0xE6DECB, PEACH),
            Blob(COCOA, 0.4, -1.15, 0.14, 0.46, 18, 0.6),
            Blob(WHITE, 0, 1.1, 0.2, 0.34, taper=-0.7),
        ),
        (),
        NOSTRILS,
        LONG,
    ),
    "panda": Look(WHITE, WHITE, round_ears(INK, INK), MASK, NOSE),
    "mouse": Look(0xB5ADA4, WHITE, ears(0xB5ADA4, PEACH, 0.88, -0.8, 0.5, 0.5), (), WHISKERS),
    "duck": Look(
        0xFBDD4B, 0xFFEFA6, (Blob(0xFBDD4B, 0.12, -1.05, 0.09, 0.26, 25),), (), (Blob(AMBER, 0, 0.18, 0.36, 0.14),)
    ),
    "leopard": Look(0xE8BC62, CREAM, round_ears(0xE8BC62, COCOA, 0.26), SPOTS, WHISKERS),
}
REFERENCE = {
    "sheep": Look(
        0xD9C3A3,
        CREAM,
        (
            Blob(WHITE, 0, -0.85, 0.55, 0.5),
            Blob(WHITE, 0.62, -0.62, 0.5, 0.5),
            Blob(WHITE, 0.8, 0.25, 0.46, 0.6),
            *side_ears(0xD9C3A3, PEACH),
        ),
        (Blob(WHITE, 0.2, -0.85, 0.34, 0.3),),
        NOSE,
        LONG,
    ),
    "deer": Look(
        0xC58F52,
        WHITE,
        (
            *side_ears(0xC58F52, CREAM),
            Blob(COCOA, 0.45, -1.25, 0.07, 0.48, 15),
            Blob(COCOA, 0.7, -1.28, 0.06, 0.27, 62),
        ),
        (Blob(WHITE, 0.22, -0.66, 0.07, 0.07),),
        NOSE,
        LONG,
    ),
    "koala": Look(
        0x9AA3A8,
        0xE3E6E6,
        ears(0x9AA3A8, WHITE, 1.0, -0.52, 0.48, 0.48),
        (),
        (Blob(INK, 0, 0, 0.18, 0.27),),
        eyes=(0.48, -0.22),
    ),
    "raccoon": Look(
        0x8E8A82, WHITE, pointed_ears(SLATE, WHITE, 0.44), (Blob(WHITE, 0.46, -0.28, 0.42, 0.34), *MASK), NOSE, WIDE
    ),
    "zebra": Look(
        WHITE,
        0xBFC2C4,
        (*ears(WHITE, INK, 0.55, -1.0, 0.2, 0.4, 16, 0.4), Blob(INK, 0, -1.08, 0.16, 0.3)),
        STRIPES,
        NOSTRILS,
        LONG,
    ),
    "giraffe": Look(
        0xF4CB5C,
        CREAM,
        (*side_ears(0xF4CB5C, COCOA), Blob(0xF4CB5C, 0.3, -1.1, 0.08, 0.34, 8), Blob(COCOA, 0.34, -1.42, 0.14, 0.13)),
        SPOTS,
        NOSTRILS,
        LONG,
    ),
    "penguin": Look(0x323A46, YELLOW, (), (Blob(WHITE, 0.38, 0.1, 0.48, 0.72),), BEAK),
    "owl": Look(0x9A7748, CREAM, pointed_ears(COCOA, COCOA, 0.4), (Blob(CREAM, 0.42, -0.22, 0.38, 0.38),), BEAK),
    "hamster": Look(0xEDB569, WHITE, round_ears(0xEDB569, PEACH, 0.22), JOWLS, WHISKERS, WIDE),
    "turtle": Look(
        0x8FC98A, 0xE4F2C8, (Blob(0x5B6B33, 0, 1.0, 1.5, 1.05),), (Blob(0x5F9F62, 0, -0.7, 0.2, 0.12),), NOSTRILS
    ),
    "rhinoceros": Look(
        0x93A09F,
        0xCBD3D0,
        ears(0x93A09F, SLATE, 0.72, -0.9, 0.18, 0.32, 30, 0.3),
        (),
        (Blob(CREAM, 0, -0.16, 0.15, 0.44, taper=0.8),),
        eyes=(0.5, -0.22),
    ),
    "gorilla": Look(
        0x3F4145,
        0xB9BCC0,
        (Blob(0x3F4145, 0, -0.6, 0.62, 0.62), Blob(0x8A8E94, 1.0, -0.1, 0.16, 0.2)),
        (Blob(0x8A8E94, 0.32, -0.16, 0.38, 0.36),),
        NOSTRILS,
        eyes=(0.34, -0.2),
    ),
}
LOOKS = TEST | CALIBRATION | REFERENCE
SPECIES = list(LOOKS)
