"""Write the folder that raters get. Nothing in it but the pixels depends on which image is steered."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from refute.base.errors import ExperimentError
from refute.base.files import ignore_in_git, now, partial_beside, write_atomically
from refute.base.pictures import decode_png
from refute.rating import png
from refute.rating.custody import PACKETS, Custody
from refute.rating.dossier import KEY, Dossier, raters
from refute.rating.formats import SIDES, Key, Register, Seen, Side
from refute.rating.key import Source, draw_key, human_plan, rated_pairs, rated_study
from refute.receipts.runs import latest_run, require_outside_runs
from refute.receipts.store import Store

PAGE = "index.html"
IMAGES = "images"
# 2000-01-01. Every file gets this time, which a zip can hold too.
MODIFIED = 946_684_800


@dataclass(frozen=True)
class Packed:
    packet: Path
    key_file: Path
    dossier: Dossier
    new_key: bool


def pack(custody: Custody, out: Path | None = None) -> Packed:
    """A plan has one key. Packing again writes the same packet, with the raters who are now due."""
    with custody.lock():
        register = custody.register()
        dossier = custody.open(register) if register else _new_dossier(custody)
        key_file = custody.folder(dossier.register) / KEY
        # Its name does not say which claim to look up.
        packet = (out or custody.artifacts / PACKETS / f"packet-{dossier.register.key[:8]}").resolve()
        _check_destination(packet, key_file, dossier.register.key)
        if not out:
            ignore_in_git(packet.parent)
        with partial_beside(packet) as partial:
            _write_images(partial / IMAGES, dossier.key, Store.of(custody.artifacts))
            write_atomically(partial / PAGE, _page(dossier).encode())
            custody.keep(dossier)
            (packet / IMAGES).mkdir(parents=True, exist_ok=True)
            # The page comes first, as it marks the folder as this packet's if the rest is interrupted.
            for file in [partial / PAGE, *sorted((partial / IMAGES).iterdir())]:
                os.utime(file.replace(packet / file.relative_to(partial)), (MODIFIED, MODIFIED))
    return Packed(packet, key_file, dossier, new_key=register is None)


def _new_dossier(custody: Custody) -> Dossier:
    sealed = custody.sealed
    rated_pairs(sealed)
    run = latest_run(custody.artifacts, rated_study(sealed))
    if run is None:
        raise ExperimentError(
            f"{sealed.study} rates the images of {rated_study(sealed).study}, which has no run in "
            f"{custody.artifacts}. Run that study first."
        )
    source = Source.read(run, sealed)
    key = draw_key(sealed, source, run.name)
    register = Register(study=sealed.study, plan=sealed.seal.sha256, key=key.digest(), sealed_at=now())
    return Dossier(sealed, register, key, source, ())


def _check_destination(packet: Path, key_file: Path, key_digest: str) -> None:
    require_outside_runs(packet)
    if key_file.resolve().is_relative_to(packet):
        raise ExperimentError(f"{packet} would hold the key as well. Choose another folder for --out.")
    # The key's hash alone would not do: it is public, and the user's own page may quote it.
    mark = f'id="packet">{{"id": "{key_digest}"'.encode()
    same_packet = (packet / PAGE).is_file() and mark in (packet / PAGE).read_bytes()
    if packet.exists() and not same_packet and (packet.is_file() or any(packet.iterdir())):
        raise ExperimentError(f"{packet} already holds something else. Choose a new folder for --out.")


def image_name(number: int, side: str) -> str:
    return f"{number:04}-{side}.png"


def _write_images(folder: Path, key: Key, store: Store) -> None:
    images = {
        (number, side): image
        for number, pair in enumerate(key.pairs, start=1)
        for side, image in zip(SIDES, (pair.left, pair.right), strict=True)
    }
    if lost := sorted(set(images.values()) - store.intact_images(images.values())):
        raise ExperimentError(
            f"{len(lost)} images are missing or damaged, such as {store.image_path(lost[0])}. "
            "Run the study that made them again."
        )
    folder.mkdir(parents=True)

    def compress(place: tuple[int, Side]) -> tuple[int, int]:
        number, side = place
        picture = decode_png(store.read_image(images[place])).convert("RGB")
        # The two sides take different turns, so the copies in a catch pair are not alike as files.
        compressed = png.compress(np.asarray(picture), f"{key.secret} {number}", turn=SIDES.index(side))
        (folder / image_name(*place)).write_bytes(compressed)
        return picture.size

    with ThreadPoolExecutor() as pool:
        sizes = dict(zip(images, pool.map(compress, images), strict=True))
    for number, pair in enumerate(key.pairs, start=1):
        if len({sizes[number, side] for side in SIDES}) > 1:
            raise ExperimentError(
                f"{pair.prompt!r}, seed {pair.seed}: the baseline and the steered image differ in size, "
                "which would give the answer away. Make them at one size."
            )
    longest = max(file.stat().st_size for file in folder.iterdir())
    for place, size in sizes.items():
        file = folder / image_name(*place)
        file.write_bytes(png.padded(size, file.read_bytes(), longest, f"{key.secret} {file.name}"))


def _page(dossier: Dossier) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("refute.rating", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    numbers = range(1, len(dossier.key.pairs) + 1)
    return pages.get_template("page.html").render(
        question=human_plan(dossier.sealed).question,
        raters=raters(dossier.sealed),
        packet={
            "id": dossier.register.key,
            "pairs": [[f"{IMAGES}/{image_name(number, side)}" for side in SIDES] for number in numbers],
            "unblinding": [seen for seen in Seen if seen.unblinds],
            "when_disputed": Seen.DISPUTED,
        },
    )
