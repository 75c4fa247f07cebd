"""Hold each fast stage against the stock path in float32, beside the stock path in its own precision.

python harness/benchmarks/accuracy.py [--models DIR] [--profile]
"""

import copy
import time

import pinned
import torch
from PIL import Image
from pinned import AMENDMENT_2, AMENDMENT_3, ARMS, CUDA, MAIN
from torchvision.ops import box_iou

from refute.base.pictures import Crop
from refute.compute import audit
from refute.fast.generator import FastGenerator
from refute.fast.grounding_dino import FastGroundingDino
from refute.fast.towers import FastOwl, FastScorer
from refute.fast.vae import Decoder
from refute.models.detectors import Candidates
from refute.models.edits.addition import Addition
from refute.models.generators.diffusion import DiffusionGenerator
from refute.models.registry import implementation

COMPARED = 8
TEXTS = [MAIN.measure.positive, MAIN.measure.negative]
OVERFLOW_GAIN = 400


def clock(name, stage):
    """Device time for one batch, after a first call that compiles."""
    seconds = []
    for _ in range(4):
        torch.cuda.synchronize()
        began = time.perf_counter()
        stage()
        queued = time.perf_counter() - began
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    each, queueing = 1000 * min(seconds) / ARMS, 1000 * queued / ARMS
    print(f"{name}: {each:.2f} ms an image ({queueing:.2f} to queue); first call {seconds[0]:.1f} s")
    if options.profile:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            stage()
            torch.cuda.synchronize()
        for kernel in sorted(profile.key_averages(), key=lambda event: -event.device_time_total)[:18]:
            print(f"    {kernel.device_time_total / 1000 / ARMS:6.3f} ms {kernel.count:4}x {kernel.key[:170]}")


def grey_levels(first, second):
    gap = (first.float() - second.float()).abs()
    return f"mean {gap.mean():.3f}, largest {gap.max():.1f} grey levels"


def check_generator():
    generator = DiffusionGenerator(MAIN.model, pinned.loading(MAIN.model, options.models))
    site = generator.locate(MAIN.model, generator.folder, MAIN.intervention, {}).to(CUDA)
    edit, few = (Addition(pinned.random_deltas(ARMS)[:count]) for count in (ARMS, COMPARED))
    pair = MAIN.calibration.pairs()[0]
    fast = FastGenerator(generator)
    clock("UNet", lambda: fast.denoise([pair], site, edit))
    latents = fast.denoise([pair], site, edit).float() / generator.pipeline.vae.config.scaling_factor
    clock("VAE", lambda: fast.decoder(latents))
    ours, own = fast.generate([pair], site, edit).outputs, generator.generate([pair], site, few).outputs
    check_overflow(generator.pipeline.vae, latents[:2])
    generator.pipeline.to(torch.float32)
    generator.dtype = torch.float32
    exact = generator.generate([pair], site, few).outputs
    print(f"  images, fast: {grey_levels(ours[:COMPARED], exact)}; stock float16: {grey_levels(own, exact)}")
    print(f"  steering itself changes them by: {grey_levels(exact[1:], exact[:1])}")
    return ours


def check_overflow(vae, latents):
    vae = copy.deepcopy(vae)
    upsampler = vae.decoder.up_blocks[1].upsamplers[0].conv
    for layer in (upsampler, vae.decoder.up_blocks[2].resnets[0].conv_shortcut):
        layer.weight.mul_(OVERFLOW_GAIN)
    ours, plain = Decoder(vae, torch.float16)(latents), vae.decode(latents.half()).sample
    peaks = []
    with vae.decoder.up_blocks[2].register_forward_hook(lambda *call: peaks.append(call[-1].abs().max())):
        exact = vae.float().decode(latents).sample
    print(f"  VAE built to reach {max(peaks):,.0f}; plain float16 is finite: {plain.isfinite().all()}")
    print(f"  its images, fast: {grey_levels(127.5 * ours, 127.5 * exact)}")


def check_scorer(name, pixels, images):
    spec = AMENDMENT_3.scorers[name].model_copy(update={"precision": "float32"})
    scorer = implementation(spec)(spec, pinned.loading(spec, options.models))
    crops = [Crop(7 * at, 3 * at, 512 - 5 * at, 512 - 11 * at) for at in range(ARMS)]
    fast = FastScorer(scorer)
    clock(name, lambda: fast.similarity(pixels, crops, TEXTS))

    def stock():
        return torch.stack(
            [scorer.similarity(image.crop(crop), TEXTS) for image, crop in zip(images, crops, strict=False)]
        )

    ours, exact = fast.similarity(pixels, crops, TEXTS)[:COMPARED], stock()
    scorer.model.half()
    scorer.dtype = torch.float16
    errors = [100 * (cosines - exact).diff().abs().max() for cosines in (ours, stock())]
    print(f"  largest score error, fast: {errors[0]:.4f}; stock float16: {errors[1]:.4f}")


def check_detector(spec, pixels, images):
    detector = implementation(spec)(spec, pinned.loading(spec, options.models))
    fast = FastOwl(detector, MAIN.model.size) if spec.kind == "owl" else FastGroundingDino(detector)
    clock(spec.kind, lambda: fast.detect(pixels))
    exact = [detector.detect(image) for image in images]
    # The stock path's own precision on this GPU: float32, with TF32 convolutions.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        own = Candidates(*map(torch.cat, zip(*(detector.detect(image) for image in images), strict=True)))
    for label, found in [("fast", fast.detect(pixels)), ("stock", own)]:
        worst = {name: f"{gap.value:.5f}" for name, gap in audit.compare_boxes(found, exact).items()}
        overlaps = box_iou(found.best()[:COMPARED, :4], torch.cat([one.best() for one in exact])[:, :4]).diagonal()
        print(f"  {label}: {worst}; the very same best box in {int((overlaps > 0.98).sum())} of {COMPARED}")
    if spec.kind == "grounding_dino":
        gaps = audit.compare_grounding(fast, pixels, images)
        print(
            "  fast, in the stock path's order of proposals:", {name: f"{gap.value:.5f}" for name, gap in gaps.items()}
        )


if __name__ == "__main__":
    arguments = pinned.parser(__doc__)
    arguments.add_argument("--profile", action="store_true", help="list each stage's slowest kernels")
    options = arguments.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    pixels = check_generator()
    images = [Image.fromarray(image) for image in pixels[:COMPARED].cpu().numpy()]
    for name in AMENDMENT_3.scorers:
        check_scorer(name, pixels, images)
    for plan in (AMENDMENT_2, AMENDMENT_3):
        check_detector(plan.detector, pixels, images)
