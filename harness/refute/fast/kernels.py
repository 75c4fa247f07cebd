# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Triton kernels. `ops` launches them, and holds the plain version of each. None uses atomics, so all repeat."""

import os

import triton
import triton.language as tl

# Triton 3.9 warns if this is unset, and 3.10 will round otherwise.
os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")


@triton.jit(do_not_specialize=["rows"])
def channel_sums(x, bias, other, partial, rows, channels, rows_per_part, ROWS: tl.constexpr, CHANNELS: tl.constexpr):
    """Sums and sums of squares of (image, row, channel), into (image, part, 2, channel).

    Given a bias, x first becomes x + bias + other, in place.
    """
    part, image = tl.program_id(1), tl.program_id(2).to(tl.int64)
    channel = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    total = tl.zeros((ROWS, CHANNELS), tl.float32)
    squares = tl.zeros((ROWS, CHANNELS), tl.float32)
    for start in range(0, rows_per_part, ROWS):
        row = part * rows_per_part + start + tl.arange(0, ROWS)
        inside = (row < rows)[:, None] & (channel < channels)[None, :]
        at = (image * rows + row)[:, None] * channels + channel[None, :]
        values = tl.load(x + at, inside, 0).to(tl.float32)
        if bias is not None:
            values += tl.load(bias + channel, channel < channels, 0)[None, :]
            if other is not None:
                values += tl.load(other + at, inside, 0).to(tl.float32)
            tl.store(x + at, values, inside)
            values = tl.where(inside, values, 0)
        total += values
        squares += values * values
    out = partial + (image * tl.num_programs(1) + part) * 2 * channels + channel
    tl.store(out, tl.sum(total, 0), channel < channels)
    tl.store(out + channels, tl.sum(squares, 0), channel < channels)


@triton.jit(do_not_specialize=["rows", "parts", "group_size", "images_per_shift"])
def group_affine(
    partial, shift, weight, bias, affine, rows, channels, parts, group_size, images_per_shift, eps,
    PARTS: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    """The slope and intercept, as (image, 2, channel), that normalise x + shift."""
    image = tl.program_id(1)
    in_group = tl.arange(0, GROUP) < group_size
    channel = tl.program_id(0) * group_size + tl.arange(0, GROUP)
    part = tl.arange(0, PARTS)
    at = partial + (image * parts + part)[:, None] * 2 * channels + channel[None, :]
    inside = (part < parts)[:, None] & in_group[None, :]
    mean = tl.sum(tl.load(at, inside, 0), 0) / rows
    variance = tl.sum(tl.load(at + channels, inside, 0), 0) / rows - mean * mean
    offset = tl.load(shift + image // images_per_shift * channels + channel, in_group, 0)
    group_mean = tl.sum(mean + offset) / group_size
    distance = tl.where(in_group, mean + offset - group_mean, 0)
    group_variance = tl.sum(variance + distance * distance) / group_size
    slope = tl.load(weight + channel, in_group, 0).to(tl.float32) / tl.sqrt(group_variance + eps)
    intercept = tl.load(bias + channel, in_group, 0).to(tl.float32) + (offset - group_mean) * slope
    tl.store(affine + image * 2 * channels + channel, slope, in_group)
    tl.store(affine + (image * 2 + 1) * channels + channel, intercept, in_group)


@triton.jit(do_not_specialize=["rows"])
def apply_affine(x, affine, out, rows, channels, gain, SILU: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr):
    image = tl.program_id(2).to(tl.int64)
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    inside = (row < rows)[:, None] & (channel < channels)[None, :]
    at = (image * rows + row)[:, None] * channels + channel[None, :]
    slope = tl.load(affine + image * 2 * channels + channel, channel < channels)
    intercept = tl.load(affine + (image * 2 + 1) * channels + channel, channel < channels)
    values = tl.load(x + at, inside).to(tl.float32) * slope[None, :] + intercept[None, :]
    if SILU:
        values *= tl.sigmoid(values)
    tl.store(out + at, values * gain, inside)


@triton.jit(do_not_specialize=["rows"])
def add_layer_norm(x, delta, total, out, weight, bias, rows, channels, eps, ROWS: tl.constexpr, CHANNELS: tl.constexpr):
    """With no bias it is an RMS norm."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    channel = tl.arange(0, CHANNELS)
    inside = (row < rows)[:, None] & (channel < channels)[None, :]
    at = row[:, None] * channels + channel[None, :]
    values = tl.load(x + at, inside, 0).to(tl.float32)
    if delta is not None:
        values += tl.load(delta + at, inside, 0).to(tl.float32)
    if total is not None:
        tl.store(total + at, values, inside)
    if bias is not None:
        values = tl.where(inside, values - (tl.sum(values, 1) / channels)[:, None], 0)
    values *= tl.rsqrt(tl.sum(values * values, 1) / channels + eps)[:, None]
    values *= tl.load(weight + channel, channel < channels).to(tl.float32)[None, :]
    if bias is not None:
        values += tl.load(bias + channel, channel < channels).to(tl.float32)[None, :]
    tl.store(out + at, values, inside)


@triton.jit
def gated_gelu(x, out, channels, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + row * 2 * channels + channel, channel < channels).to(tl.float32)
    gate = tl.load(x + (row * 2 + 1) * channels + channel, channel < channels).to(tl.float32)
    gelu = 0.5 * gate * (1 + tl.erf(gate * 0.7071067811865476))
    tl.store(out + row * channels + channel, values * gelu, channel < channels)


@triton.jit(do_not_specialize=["length", "heads"])
def window_attention(
    qkv, padding, tokens, regions, bias, out, length, heads, scale, WINDOW: tl.constexpr, DEPTH: tl.constexpr
):
    """One window and head. `tokens` holds -1 for a place outside the image."""
    head, window, image = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    place = tl.arange(0, WINDOW)
    token = tl.load(tokens + window * WINDOW + place)
    region = tl.load(regions + window * WINDOW + place)
    real = (token >= 0)[:, None]
    channel = head * DEPTH + tl.arange(0, DEPTH)[None, :]
    width = heads * DEPTH
    row = (image * length + token)[:, None]
    at = qkv + row * 3 * width + channel
    query = tl.load(at, real, 0)
    key = tl.where(real, tl.load(at + width, real, 0), tl.load(padding + width + channel))
    value = tl.where(real, tl.load(at + 2 * width, real, 0), tl.load(padding + 2 * width + channel))
    logits = tl.dot(query, tl.trans(key)) * scale
    logits += tl.load(bias + (head * WINDOW + place[:, None]) * WINDOW + place[None, :])
    logits += tl.where(region[:, None] == region[None, :], 0.0, -100.0)
    weights = tl.exp(logits - tl.max(logits, 1)[:, None])
    result = tl.dot(weights.to(value.dtype), value) / tl.sum(weights, 1)[:, None]
    tl.store(out + row * width + channel, result, real)


@triton.jit(do_not_specialize=["length", "queries", "anchor_stride"])
def deformable_attention(
    values, sampling, anchors, levels, out, length, queries, anchor_stride,
    BOXES: tl.constexpr, HEADS: tl.constexpr, DEPTH: tl.constexpr, LEVELS: tl.constexpr, POINTS: tl.constexpr,
    QUERIES: tl.constexpr,
):  # fmt: skip
    """Softmax, sampling places, bilinear reads and the weighted sum, with nothing written in between."""
    image = tl.program_id(1).to(tl.int64)
    lane = tl.arange(0, QUERIES * HEADS)
    query = tl.program_id(0) * QUERIES + lane // HEADS
    head = lane % HEADS
    wanted = query < queries
    query = tl.minimum(query, queries - 1)
    samples: tl.constexpr = LEVELS * POINTS
    row = sampling + (image * queries + query) * (HEADS * samples * 3)
    offsets, logits = row + head * samples * 2, row + HEADS * samples * 2 + head * samples
    peak = tl.max(tl.load(logits[:, None] + tl.arange(0, samples)[None, :]).to(tl.float32), 1)[:, None]
    offsets, logits = offsets[:, None], logits[:, None]
    anchor = (anchors + image * anchor_stride + query * (4 if BOXES else 2))[:, None]
    centre_x, centre_y = tl.load(anchor), tl.load(anchor + 1)
    channel = head[:, None] * DEPTH + tl.arange(0, DEPTH)[None, :]
    values += image * length * (HEADS * DEPTH)
    total = tl.zeros((QUERIES * HEADS, DEPTH), tl.float32)
    mass = tl.zeros((QUERIES * HEADS, 1), tl.float32)
    for level in range(LEVELS):
        height, width = tl.load(levels + level * 3), tl.load(levels + level * 3 + 1)
        first = tl.load(levels + level * 3 + 2)
        step_x, step_y = 1.0, 1.0
        if BOXES:
            step_x = tl.load(anchor + 2) * width * (0.5 / POINTS)
            step_y = tl.load(anchor + 3) * height * (0.5 / POINTS)
        for point in range(POINTS):
            sample = level * POINTS + point
            weight = tl.exp(tl.load(logits + sample).to(tl.float32) - peak)
            mass += weight
            x = centre_x * width + tl.load(offsets + 2 * sample).to(tl.float32) * step_x - 0.5
            y = centre_y * height + tl.load(offsets + 2 * sample + 1).to(tl.float32) * step_y - 0.5
            left, top = tl.floor(x), tl.floor(y)
            for corner in tl.static_range(4):
                column, line = left.to(tl.int32) + corner % 2, top.to(tl.int32) + corner // 2
                share = (x - left if corner % 2 else 1 - x + left) * (y - top if corner // 2 else 1 - y + top)
                inside = (column >= 0) & (column < width) & (line >= 0) & (line < height)
                at = (first + line * width + column) * (HEADS * DEPTH) + channel
                total += tl.load(values + at, inside, 0).to(tl.float32) * (weight * share)
    at = (image * queries + query)[:, None] * (HEADS * DEPTH) + channel
    tl.store(out + at, total / mass, wanted[:, None])


@triton.jit(do_not_specialize=["pairs", "room", "window"])
def attend_to_cache(
    query, key, value, keys, values, starts, column, out, pairs, room, window, scale, softcap,
    query_row, query_head, key_row, key_head, value_row, value_head,
    GROUP: tl.constexpr, DEPTH: tl.constexpr, TILE: tl.constexpr, TOKENS: tl.constexpr,
):  # fmt: skip
    """One new token for each (head, row). Its key and value are written to the cache, at `column`."""
    head, row, heads = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.num_programs(0)
    channel, end = tl.arange(0, TILE), tl.load(column).to(tl.int32)
    deep = channel < DEPTH
    asked = tl.load(query + row * query_row + head * query_head + channel, deep, 0).to(tl.float32) * scale
    new_key = tl.load(key + row * key_row + head // GROUP * key_head + channel, deep, 0)
    new_value = tl.load(value + row * value_row + head // GROUP * value_head + channel, deep, 0)
    base = (row * heads + head) // GROUP * room * DEPTH
    if head % GROUP == 0:
        tl.store(keys + base + end * DEPTH + channel, new_key, deep)
        tl.store(values + base + end * DEPTH + channel, new_value, deep)
    # The new token is not read back, as another head of its group may be the one that writes it.
    peak, mass = _capped(tl.sum(asked * new_key.to(tl.float32)), softcap), 1.0
    total = new_value.to(tl.float32)
    first = tl.maximum(tl.load(starts + row % pairs).to(tl.int32), end - window + 1)
    for start in range(first, end, TOKENS):
        token = start + tl.arange(0, TOKENS)
        at, inside = base + token[:, None] * DEPTH + channel[None, :], (token < end)[:, None] & deep[None, :]
        logits = _capped(tl.sum(tl.load(keys + at, inside, 0).to(tl.float32) * asked[None, :], 1), softcap)
        logits = tl.where(token < end, logits, float("-inf"))
        higher = tl.maximum(peak, tl.max(logits))
        weights, fade = tl.exp(logits - higher), tl.exp(peak - higher)
        total = total * fade + tl.sum(tl.load(values + at, inside, 0).to(tl.float32) * weights[:, None], 0)
        peak, mass = higher, mass * fade + tl.sum(weights)
    tl.store(out + (row * heads + head) * DEPTH + channel, total / mass, deep)


@triton.jit
def _capped(logits, softcap):
    if softcap is not None:
        logits = softcap * (2 / (1 + tl.exp(-2 * logits / softcap)) - 1)
    return logits
