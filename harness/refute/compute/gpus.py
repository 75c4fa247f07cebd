"""Find the device that a run asks for, or say why this machine or this build of torch cannot serve it."""

import gc
import re
import sys

import torch

from refute.base.errors import ExperimentError
from refute.compute.settings import Settings

INSTALL_PAGE = "https://pytorch.org/get-started/locally/"
ON_CPU = "Or pass --refute-device cpu, which is very slow for a large model."
# By CUDA's major version, from NVIDIA's table of minor version compatibility.
OLDEST_DRIVER = {"12": 525, "13": 580}


def find_device(settings: Settings) -> torch.device:
    if settings.device == "mps" and not torch.backends.mps.is_available():
        raise ExperimentError(f"no GPU: torch finds no MPS device. Use a Mac with Apple silicon. {ON_CPU}")
    if settings.device_type != "cuda":
        return torch.device(settings.device)
    if not torch.cuda.is_available():
        raise ExperimentError(f"no GPU: {_why_no_cuda()} {ON_CPU}")
    count, index = torch.cuda.device_count(), settings.device.partition(":")[2]
    if index and int(index) >= count:
        raise ExperimentError(f"--refute-device {settings.device}: choose from cuda:0 to cuda:{count - 1}")
    return torch.device("cuda", int(index) if index else settings.worker % count)


def _why_no_cuda() -> str:
    if torch.backends.mps.is_available():
        return "a Mac has no CUDA. Pass --refute-device mps to use its own GPU."
    if sys.platform == "darwin":
        return "a Mac has no CUDA, and torch finds no MPS device on this one. Run it on another machine."
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA. Install a CUDA build, from {INSTALL_PAGE}."
    reason = "torch finds no CUDA device"
    try:
        # Unlike is_available, this gives the reason.
        torch.cuda.init()
    except RuntimeError as cause:
        reason = re.split(r"\. |\n", str(cause))[0]
    if found := re.search(r"too old \(found version (\d+)", reason):
        major, minor = divmod(int(found[1]) // 10, 100)
        oldest = OLDEST_DRIVER.get(str(torch.version.cuda).partition(".")[0])
        return (
            f"the NVIDIA driver supports CUDA {major}.{minor}, and torch {torch.__version__} needs CUDA "
            f"{torch.version.cuda}. Update the driver{f' to {oldest} or later' if oldest else ''}, or install a build "
            f"of torch for CUDA {major}, from {INSTALL_PAGE}."
        )
    return f"CUDA did not start ({reason}). Run it where nvidia-smi shows a GPU, and check CUDA_VISIBLE_DEVICES."


def require_kernels(device: torch.device) -> None:
    """torch only warns of a GPU that it was not built for, and fails at the first operation."""
    if device.type != "cuda" or not torch.version.cuda:
        return
    major, minor = torch.cuda.get_device_capability(device)
    built = [(kind, divmod(int(number), 10)) for kind, number in _architectures()]
    # Machine code (sm) serves later GPUs of its own major version. PTX (compute) serves every later GPU.
    if built and not any(made <= (major, minor) and (kind == "compute" or made[0] == major) for kind, made in built):
        versions = ", ".join(dict.fromkeys(f"{made[0]}.{made[1]}" for _, made in built))
        age = "an older" if (major, minor) < max(made for _, made in built) else "a newer"
        raise ExperimentError(
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)}, whose compute "
            f"capability is {major}.{minor}. It was built for {versions}. Install a build for {age} CUDA than "
            f"{torch.version.cuda}, from {INSTALL_PAGE}, or use another GPU."
        )


def _architectures() -> list[tuple[str, str]]:
    return re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))


def warm_up(device: torch.device) -> None:
    """A GPU's own libraries load on first use, so this is also where a broken install shows."""
    if device.type != "cuda":
        return
    try:
        x = torch.zeros(1, 8, 8, 8, device=device, dtype=torch.float16)
        torch.nn.functional.linear(torch.nn.functional.conv2d(x, x[:, :, :3, :3], padding=1), x[0, 0], x[0, 0, 0])
        heads = x.new_zeros(1, 8, 64, 64)
        torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)
        torch.cuda.synchronize(device)
    except RuntimeError as cause:
        reason = str(cause).partition("\n")[0]
        raise ExperimentError(
            f"{device} cannot run a small convolution ({reason}). Check with nvidia-smi that it is free, "
            f"and that this build of torch suits it and its driver: {INSTALL_PAGE}"
        ) from cause


def is_out_of_memory(error: Exception) -> bool:
    """MPS, and CUDA outside torch's allocator, raise a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and "out of memory" in str(error)
    )


def free_memory(device: torch.device) -> None:
    if device.type != "cpu":
        gc.collect()
        # torch.accelerator.empty_cache() fails an assertion on MPS in torch 2.11: pytorch issue 186430.
        torch.get_device_module(device).empty_cache()
