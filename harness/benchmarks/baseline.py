"""The same three studies as a well-batched script on the stock libraries would do them.

Stock pipeline with a hook, stock processors, cached text embeddings, half-precision scorers, PNGs on threads,
and images kept in memory between stages. Each stage runs at the best of several batch sizes; finding that
size is not counted. It prints one line of JSON.
"""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import pinned
import psutil
import torch
from pinned import AMENDMENT_2, AMENDMENT_3, ARMS, CUDA, MAIN
from torch.nn.functional import normalize

from refute.base.pictures import Detection
from refute.models.generators.diffusion import DiffusionGenerator
from refute.models.generators.hooks import mask_weights
from refute.models.registry import implementation

BATCH_SIZES = (8, ARMS, 2 * ARMS)
TEXTS = [MAIN.measure.positive, MAIN.measure.negative]
EMBEDDINGS = ("prompt_embeds", "negative_prompt_embeds", "pooled_prompt_embeds", "negative_pooled_prompt_embeds")
THREADS = ThreadPoolExecutor()


def load(spec, **changes):
    return implementation(spec)(spec.model_copy(update=changes), pinned.loading(spec, options.models))


class Script:
    """refute's classes only build the models here. All the work goes through the libraries."""

    def __init__(self, folder):
        self.folder, self.saving = folder, []
        self.pipeline = DiffusionGenerator(MAIN.model, pinned.loading(MAIN.model, options.models)).pipeline
        self.pipeline.vae.disable_slicing()
        self.clip, self.siglip = (load(spec, precision="float16") for spec in AMENDMENT_3.scorers.values())
        self.owl, self.dino = (load(plan.detector) for plan in (AMENDMENT_2, AMENDMENT_3))
        self.additions = pinned.random_deltas(ARMS)[:, :, None, None] * mask_weights(
            MAIN.intervention.mask, None, 16
        ).to(CUDA)
        self.embed = cache(self.pipeline.encode_prompt)

    def generate(self, rows, steps=1, only=None):
        addition = self.additions[[arm for _, _, arm in rows] * (2 if pinned.GUIDANCE[steps] else 1)].half()
        embeddings = zip(*(self.embed(prompt) for prompt, _, _ in rows), strict=True)
        block = self.pipeline.unet.get_submodule(MAIN.intervention.site)
        with block.register_forward_hook(lambda _, __, output: (output[0] + addition,)):
            images = self.pipeline(
                **dict(zip(EMBEDDINGS, map(torch.cat, embeddings), strict=True)),
                generator=[torch.Generator().manual_seed(seed) for _, seed, _ in rows],
                num_inference_steps=only or steps,
                guidance_scale=pinned.GUIDANCE[steps],
            ).images
        for image in images:
            self.saving.append(THREADS.submit(image.copy().save, self.folder / f"{len(self.saving)}.png"))
        return images

    def score_clip(self, images):
        pixels = torch.stack([self.clip.transform(image) for image in images]).to(CUDA).half()
        return (normalize(self.clip.model.encode_image(pixels).float()) @ self.clip.embed_texts(TEXTS).T).tolist()

    def score_siglip(self, images):
        pixels = self.siglip.processor(images=images, return_tensors="pt").pixel_values.to(CUDA).half()
        features = self.siglip.model.get_image_features(pixel_values=pixels).pooler_output
        return (normalize(features.float()) @ self.siglip.embed_texts(TEXTS).T).tolist()

    def crop(self, detector, images):
        tokens = {name: values.repeat(len(images), 1) for name, values in detector.tokens.items()}
        output = detector.model(**detector.processor(images=images, return_tensors="pt").to(CUDA), **tokens)
        size = images[0].size
        best = detector.candidates(output.pred_boxes, output.logits[..., :8], *size).best().tolist()
        return [image.crop(Detection(*box, *size).crop(1.3)) for image, box in zip(images, best, strict=True)]

    def stages(self):
        """Each with its function, and the stage whose results it reads."""
        return {
            "images": (self.generate, "rows"),
            "CLIP, whole": (self.score_clip, "images"),
            "OWLv2": (lambda images: self.crop(self.owl, images), "images"),
            "CLIP, OWLv2 crops": (self.score_clip, "OWLv2"),
            "Grounding DINO": (lambda images: self.crop(self.dino, images), "images"),
            "CLIP, DINO crops": (self.score_clip, "Grounding DINO"),
            "SigLIP": (self.score_siglip, "Grounding DINO"),
        }


def timed(function, items, batch):
    began = time.perf_counter()
    results = [result for start in range(0, len(items), batch) for result in function(items[start : start + batch])]
    return results, (time.perf_counter() - began) / len(items)


def main(folder):
    script = Script(folder)
    rows = [(prompt, seed, arm) for prompt, seed in MAIN.data.pairs()[: options.units] for arm in range(ARMS)]
    # One image through every stage, so that start-up includes the libraries' first calls.
    results = {"rows": rows[:1]}
    for name, (function, source) in script.stages().items():
        results[name] = function(results[source])
    start_up = time.time() - psutil.Process().create_time()
    results, seconds, sizes = {"rows": rows}, {}, {}
    for name, (function, source) in script.stages().items():
        # The second call at each size, because the first plans its kernels.
        trials = {size: [timed(function, results[source][:size], size)[1] for _ in range(2)][1] for size in BATCH_SIZES}
        sizes[name] = min(trials, key=trials.__getitem__)
        results[name], seconds[name] = timed(function, results[source], sizes[name])
    generating = {1: (seconds.pop("images"), sizes.pop("images"))}
    for steps in set(options.steps) - {1}:
        # Two steps plan the same kernels as any more would, and one batch of many steps is long enough to time.
        for size in BATCH_SIZES:
            script.generate(rows[:size], steps, only=2)
        generate = partial(script.generate, steps=steps)
        generating[steps] = min((timed(generate, rows[:size], size)[1], size) for size in BATCH_SIZES)
    for saved in script.saving:
        saved.result()
    print(json.dumps({"start_up": start_up, "generating": generating, "measuring": seconds, "batch": sizes}))


if __name__ == "__main__":
    arguments = pinned.parser(__doc__)
    arguments.add_argument("--units", type=int, default=100, help="how many (prompt, seed) to do, from 2 to 100")
    arguments.add_argument("--steps", type=int, nargs="+", default=[1], choices=pinned.GUIDANCE)
    options = arguments.parse_args()
    with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
