"""Score photographs with the real SigLIP along the fast path in float16, and along the stock one in float32.

python harness/benchmarks/half_precision.py PHOTO...

It downloads the pinned weights, and runs on a CPU, where float16 takes half a minute an image.
"""

import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from pinned import AMENDMENT_3, ROOT

from refute.fast import towers
from refute.models.library import Library
from refute.models.loading import Loading
from refute.models.scorers.images import Siglip
from refute.receipts.store import Store

spec, texts = AMENDMENT_3.scorers["siglip"], [AMENDMENT_3.measure.negative, AMENDMENT_3.measure.positive]
with tempfile.TemporaryDirectory() as store, torch.no_grad():
    scorer = Siglip(spec, Loading(Library(Store(Path(store)), ROOT, None).fetch(spec)[0], torch.device("cpu")))
    with mock.patch.object(towers, "working_dtype", lambda _: torch.float16):
        fast = towers.FastScorer(scorer)
        for name in sys.argv[1:]:
            image = Image.open(name).convert("RGB")
            half = fast.similarity(torch.from_numpy(np.array(image))[None], None, texts)[0]
            ours, exact = (100 * cosines.diff().item() for cosines in (half, scorer.similarity(image, texts)))
            print(f"{Path(name).name}: {ours:.4f} against {exact:.4f}: {abs(ours - exact):.4f} apart", flush=True)
