"""Each Triton kernel against its plain version: on the GPU if there is one, else in Triton's interpreter."""

from types import SimpleNamespace

import pytest
import torch

from refute.fast import attention, ops, swin

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def agree(monkeypatch):
    from refute.fast import kernels

    def check(operation):
        monkeypatch.setattr(ops, "kernels_for", lambda _: None)
        plain = operation()
        monkeypatch.setattr(ops, "kernels_for", lambda _: kernels)
        torch.testing.assert_close(operation(), plain, atol=4e-3, rtol=4e-3)

    return check


def half(*shape):
    return torch.randn(shape, device=DEVICE).half()


def norm(channels, **more):
    return SimpleNamespace(weight=half(channels), bias=half(channels), eps=1e-5, **more)


@pytest.mark.parametrize(("channels", "groups", "side"), [(160, 4, 9), (16, 4, 12)])
@pytest.mark.parametrize("silu", [True, False])
def test_group_norm(agree, channels, groups, side, silu):
    x, shift, layer = half(2, channels, side, side) + 3, half(channels).float(), norm(channels, num_groups=groups)
    agree(lambda: ops.group_norm(x, layer, shift=shift, silu=silu, scale=0.25, gain=0.5))


@pytest.mark.parametrize("residual", [True, False])
def test_add_bias_and_the_norm_that_reuses_its_sums(agree, residual):
    x, other, bias = half(2, 20, 9, 9), half(2, 20, 9, 9), half(20).float()
    layer = norm(20, num_groups=2)

    def operation():
        total = ops.add_bias(x.clone(), bias, other if residual else None)
        return total, ops.group_norm(total, layer)

    agree(operation)


@pytest.mark.parametrize(("add", "keep"), [(False, False), (True, False), (True, True)])
def test_layer_norm(agree, add, keep):
    x, delta, layer = half(2, 11, 96).float() + 2, half(2, 11, 96), norm(96)

    def operation():
        stream = x.clone()
        return ops.layer_norm(stream, layer, torch.float16, delta if add else None, keep=keep), stream

    agree(operation)


def test_group_norm_with_a_shift_for_each_group_of_images(agree):
    x, shift, layer = half(6, 16, 5, 5), half(2, 16).float(), norm(16, num_groups=4)
    agree(lambda: ops.group_norm(x, layer, shift=shift))


def test_rms_norm(agree):
    x, gain = half(2, 11, 96) + 2, half(96).float()
    agree(lambda: ops.rms_norm(x, gain, 1e-6))


@pytest.mark.parametrize(("key_heads", "depth", "window", "softcap"), [(4, 64, None, None), (2, 80, 19, 1.5)])
def test_attention_of_new_tokens_to_the_cache(agree, key_heads, depth, window, softcap):
    passes = {40: (2, 40), 41: (4, 1), 42: (4, 1)}
    inputs = {
        end: [half(rows, count, heads, depth).transpose(1, 2) for heads in (4, key_heads, key_heads)]
        for end, (rows, count) in passes.items()
    }

    def operation():
        cache, results = attention.KeyValueCache(torch.tensor([0, 33], device=DEVICE), [2], [window], 48), []
        for end, parts in inputs.items():
            cache.move_to(end)
            results.append(cache.attend("layer", *parts, 0.1, softcap))
        return results

    agree(operation)


def test_gated_gelu(agree):
    x = half(2, 3, 2 * 1100)
    agree(lambda: ops.gated_gelu(x))


@pytest.mark.parametrize("shift", [0, 3])
def test_window_attention(agree, shift):
    bias = half(1, 2, 49, 49)
    layer = SimpleNamespace(
        window_size=7, shift_size=shift, attention=SimpleNamespace(relative_position_bias=lambda: bias)
    )
    qkv, windows = half(2, 100, 3 * 64), swin.shifted_windows(layer, 10, half(3 * 64))
    agree(lambda: ops.window_attention(qkv, windows))


@pytest.mark.parametrize("anchor_shape", [(1, 7, 2), (2, 7, 4)], ids=["points", "boxes"])
def test_deformable_attention(agree, anchor_shape):
    table = torch.tensor([[5, 6, 0], [3, 2, 30]], dtype=torch.int32, device=DEVICE)
    values, sampling, anchors = (
        half(2, 36, 8 * 32),
        half(2, 7, 8 * 2 * 4 * 3) * 2,
        torch.rand(anchor_shape, device=DEVICE),
    )
    agree(lambda: ops.deformable_attention(values, sampling, anchors, ops.Pyramid([(5, 6), (3, 2)], table), 8))
