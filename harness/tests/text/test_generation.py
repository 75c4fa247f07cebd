"""Sampled text and knockouts against transformers used by hand, with each trap of steering a language model."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch.nn.functional import normalize

from refute.base.errors import ExperimentError
from refute.fast import attention
from refute.fast import language as fast
from refute.models.arms import BASELINE, Arm
from refute.models.edits.addition import Addition
from refute.models.edits.knockout import Knockout
from refute.models.generators.language import LanguageModel
from refute.models.generators.sampling import Sampler, noise_keys, top, uniform
from refute.models.loading import Loading
from refute.plan.text import TextPlan
from refute.plan.text_models import LanguageModelSpec
from tests.support.language import ARCHITECTURES, PROMPTS, REFERENCE, logit_plan, pinned, sampled_plan
from tests.text import by_hand

PAIRS = [(prompt, seed) for seed, prompt in enumerate(PROMPTS[:4])]
DELTAS = torch.cat([torch.zeros(1, 32), 2 * torch.randn(1, 32, generator=torch.Generator().manual_seed(0))])


def build(document):
    plan = TextPlan(**document)
    generator = LanguageModel(plan.model, Loading(Path(plan.model.path), torch.device("cpu")))
    return generator, generator.locate(plan.model, generator.folder, plan.intervention, {})


def texts(generator, path, pairs, site, deltas=DELTAS):
    return [generator.text_of(row.tolist()) for row in path.generate(pairs, site, Addition(deltas)).outputs]


@pytest.mark.parametrize("name", [*ARCHITECTURES, "sharded"])
def test_trap_padded_batches_give_the_text_of_stock_generate_with_a_hook(language_models, name):
    """This covers left padding, blocks that give a tensor or a tuple, and a hook that sees one position at a time."""
    generator, site = build(sampled_plan(language_models, name))
    model, tokenizer = by_hand.load(language_models / name)
    expected = [by_hand.sample(model, tokenizer, *pair, 1, delta) for delta in DELTAS for pair in PAIRS]
    assert expected[:4] != expected[4:]
    for path in [generator] if name in ("bloom", "mamba") else [generator, fast.FastLanguageModel(generator)]:
        assert texts(generator, path, PAIRS, site) == expected


@pytest.mark.parametrize(
    ("positions", "places", "later"),
    [
        ("prompt", slice(1, None), False),
        ("last", slice(-1, None), False),
        ("generated", slice(-1, None), True),
        ([0, -2], [0, -2], False),
    ],
)
@pytest.mark.parametrize("name", ["gpt2", "gemma2"])
def test_trap_positions_count_in_each_prompt_and_include_its_last_token(
    language_models, name, positions, places, later
):
    generator, site = build(sampled_plan(language_models, name, intervention={"positions": positions}))
    model, tokenizer = by_hand.load(language_models / name)
    expected = [by_hand.sample(model, tokenizer, *pair, 1, DELTAS[1], positions=places, later=later) for pair in PAIRS]
    for path in (generator, fast.FastLanguageModel(generator)):
        made = texts(generator, path, PAIRS, site)
        assert made[4:] == expected != made[:4]


def test_trap_the_last_blocks_output_is_not_the_last_hidden_state(language_models):
    generator, site = build(sampled_plan(language_models, intervention={"site": "residual.2"}))
    model, _ = by_hand.load(language_models / "gpt2")
    tokens = generator.prompter.encode(REFERENCE[0])
    ours = generator.basis(site, None, [(REFERENCE[0], 0)]).reference
    torch.testing.assert_close(ours, by_hand.residual(model, tokens, 2)[1:])
    assert not torch.allclose(ours, model(torch.tensor([tokens]), output_hidden_states=True).hidden_states[-1][0, 1:])


def test_trap_text_is_the_same_in_any_batch(study, language_models, cells):
    large, small = (study(sampled_plan(language_models, model={"batch": batch})) for batch in (256, 2))
    assert cells(large, "text") == cells(small, "text")
    assert len(set(cells(large, "text").values())) > 60


def test_trap_a_zero_vector_gives_the_baseline_also_after_another_edit(language_models):
    generator, site = build(sampled_plan(language_models))
    first = texts(generator, generator, PAIRS, site)
    assert texts(generator, generator, PAIRS, site, torch.zeros(3, 32)) == first[:4] * 3
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in generator.model.modules())


def test_trap_a_repositorys_own_sampling_defaults_do_not_apply(language_models, tmp_path):
    folder = shutil.copytree(language_models / "gpt2", tmp_path / "gpt2")
    (folder / "generation_config.json").write_text(json.dumps({"repetition_penalty": 9.0, "num_beams": 2}))
    plans = (sampled_plan(language_models, model=changes) for changes in ({}, pinned(folder)))
    plain, other = (texts(generator, generator, PAIRS, site) for generator, site in map(build, plans))
    assert plain == other


def test_trap_a_hook_that_never_fires_is_an_error(language_models):
    generator, site = build(sampled_plan(language_models))
    block = generator.model.transformer.h[1]
    block._call_impl = block.forward
    with pytest.raises(ExperimentError, match="fired 0 times, not 6"):
        texts(generator, generator, PAIRS, site)


@pytest.mark.parametrize("bos", [True, False])
def test_trap_the_first_position_stays_out_of_norms_means_and_edits(study, language_models, bos):
    reference = study(sampled_plan(language_models, "llama", model={"bos": bos})).evidence.steering.reference
    model, tokenizer = by_hand.load(language_models / "llama")
    streams = [by_hand.residual(model, [0] * bos + tokenizer(text).input_ids, 1)[1:] for text in REFERENCE]
    assert reference.patches == sum(map(len, streams))
    assert reference.median_norm == pytest.approx(float(torch.cat(streams).norm(dim=1).quantile(0.5)), rel=1e-5)
    assert reference.tokens[:2] == ([("<|end|>", False), ("the", True)] if bos else [("the", False), (" hen", True)])


@pytest.mark.parametrize(("name", "ignores_mean"), [("gpt2", True), ("gpt_neox", True), ("llama", False)])
def test_trap_norms_are_matched_in_what_the_model_can_see(language_models, name, ignores_mean):
    generator, site = build(sampled_plan(language_models, name))
    basis = generator.basis(site, None, [(text, 0) for text in REFERENCE])
    basis.featurizer.directions += 100
    deltas = Addition.of([BASELINE, Arm("a", 3.0, 0), Arm("b", 3.0, random=(0, 1))], basis, None).deltas
    assert deltas.norm(dim=1).tolist() == pytest.approx([0, 3, 3])
    assert (deltas.mean(1).abs().max() < 1e-5) == basis.ignores_mean == ignores_mean


@pytest.mark.parametrize("pool", ["last", "mean"])
def test_a_contrast_is_the_difference_of_mean_activations(language_models, pool):
    document = sampled_plan(language_models, "llama", intervention={"contrast": {"pool": pool}})
    generator, site = build(document)
    model, _ = by_hand.load(language_models / "llama")
    means = [
        sum(
            by_hand.residual(model, generator.prompter.encode(text), 1)[-1 if pool == "last" else 1 :].mean(0)
            for text in side
        )
        / 2
        for side in (site.intervention.contrast.positive, site.intervention.contrast.negative)
    ]
    found = generator.basis(site, None, [(REFERENCE[0], 0)]).featurizer.directions[0]
    torch.testing.assert_close(found, means[0] - means[1], atol=1e-4, rtol=1e-4)


def test_trap_a_chat_templates_own_system_message_and_date_are_fixed_and_on_record(study, language_models):
    chat = {"bos": None, "chat": True}
    result = study(sampled_plan(language_models, model=chat))
    rendered = "<|end|>system\nbe good on 2025-01-01<|end|>user\n{prompt}<|end|>assistant:"
    shown = "".join(token for token, _ in result.evidence.steering.reference.tokens)
    assert shown == rendered.replace("{prompt}", REFERENCE[0])
    written_out = study(sampled_plan(language_models, model=chat | {"chat": rendered}))
    assert written_out.files["scores.csv"] == result.files["scores.csv"]
    generator, _ = build(sampled_plan(language_models, model=chat | {"system": "be bad"}))
    assert generator.prompter.render("a") == "<|end|>system\nbe bad<|end|>user\na<|end|>assistant:"


def test_a_text_that_may_end_is_cut_there_and_others_go_on(language_models):
    generator, site = build(sampled_plan(language_models, model={"may_end": True}))
    generator.ends = [1]
    whole = generator.generate(PAIRS, site, Addition(DELTAS)).outputs.tolist()
    generator.ends = [whole[0][2]]
    cut = [row[: row.index(generator.ends[0])] if generator.ends[0] in row else row for row in whole]
    assert texts(generator, generator, PAIRS, site) == [generator.prompter.decode(row) for row in cut]
    assert texts(generator, generator, PAIRS[:1], site, DELTAS[:1]) == [generator.prompter.decode(cut[0])]


def projection(model, layer, family):
    block = by_hand.blocks(model)[layer]
    if family == "heads":
        return block.attn.c_proj if hasattr(block, "attn") else block.self_attn.o_proj
    return block.mlp.c_proj if hasattr(block, "attn") else block.mlp.down_proj


@pytest.mark.parametrize("ablation", ["mean", "zero"])
@pytest.mark.parametrize(
    ("name", "units", "columns"),
    [
        ("gpt2", {}, {0: slice(4, 8), 1: slice(8, 12)}),
        ("gemma2", {}, {0: slice(8, 16), 1: slice(16, 24)}),
        ("llama", {"site": "mlp.1", "heads": None, "neurons": [3, 40]}, {1: [3, 40]}),
    ],
)
def test_a_knockout_gives_the_logits_of_one_by_hand(study, language_models, cells, name, units, columns, ablation):
    result = study(logit_plan(language_models, name, intervention=units | {"ablation": ablation}))
    model, tokenizer = by_hand.load(language_models / name)
    modules = {layer: projection(model, layer, "mlp" if units else "heads") for layer in columns}

    def gap(prompt):
        logits = model(torch.tensor([[0, *tokenizer(prompt).input_ids]])).logits[0, -1]
        return float(logits[tokenizer(" cat").input_ids] - logits[tokenizer(" dog").input_ids])

    seen = {layer: [] for layer in columns}
    handles = [modules[at].register_forward_pre_hook(lambda _, x, at=at: seen[at].append(x[0][0, -1])) for at in seen]
    for prompt in REFERENCE:
        gap(prompt)
    for handle in handles:
        handle.remove()
    expected = {(prompt, 0, "baseline"): gap(prompt) for prompt in PROMPTS}
    for layer, chosen in columns.items():
        value = torch.stack(seen[layer]).mean(0)[chosen] * (ablation == "mean")
        modules[layer].register_forward_pre_hook(lambda _, x, at=chosen, to=value: x[0][0, -1].__setitem__(at, to))
    expected |= {(prompt, 0, "target"): gap(prompt) for prompt in PROMPTS}
    assert {key: cells(result, "gap")[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert max(abs(expected[one, 0, "target"] - expected[one, 0, "baseline"]) for one in PROMPTS) > 0.01
    assert {maker.path for maker in result.evidence.makers.values() if maker.audit} == {"fast"}


def test_resampling_takes_one_reference_prompts_value_which_the_pair_chooses(language_models):
    generator, site = build(logit_plan(language_models, intervention={"ablation": "resample"}))
    basis = generator.basis(site, None, [(text, 0) for text in REFERENCE])
    edit, pairs = (
        Knockout.of([Arm("", units=(1, 10))] * 2, basis, site.intervention),
        [("the cat", n) for n in range(12)],
    )
    drawn = generator.generate(pairs, site, edit).outputs
    fixed = torch.cat(
        [
            generator.generate(pairs[:1], site, replace(edit, replacements=row[None])).outputs[:1]
            for row in basis.reference
        ]
    )
    distance, chosen = (drawn[:, None] - fixed).abs().amax(2).min(1)
    assert distance.max() < 1e-4
    assert chosen[:12].tolist() == chosen[12:].tolist()
    assert set(chosen.tolist()) == {0, 1, 2}


def test_knocking_out_a_direction_leaves_its_mean_along_it_and_all_else_alone(language_models):
    knockout = {"edit": "knockout", "ablation": "mean", "strength": None}
    generator, site = build(sampled_plan(language_models, "llama", intervention=knockout, calibration=None))
    basis = generator.basis(site, None, [(text, 0) for text in REFERENCE])
    along, stream = normalize(basis.featurizer.directions)[0], basis.reference.expand(2, -1, -1)
    change = Knockout.of([BASELINE, Arm("", feature=0)], basis, site.intervention).change(
        stream, draws=torch.rand(stream.shape[1])
    )
    assert not change[0].any()
    coordinate = stream[1] @ along
    torch.testing.assert_close(change[1], torch.outer(coordinate.mean() - coordinate, along), atol=1e-4, rtol=0)


def test_trap_half_precision_does_not_round_the_logits(language_models):
    generator, site = build(logit_plan(language_models, model={"precision": "bfloat16"}))
    logits = generator.generate(PAIRS, site, Addition(torch.zeros(1, site.width))).outputs
    assert (logits != logits.bfloat16()).float().mean() > 0.9


def lost_padding(seen, self, count, window):
    return seen(SimpleNamespace(starts=0 * self.starts, end=self.end), count, window)


def stale_values(attend, self, module, query, key, value, *rest):
    return attend(self, module, query, key, value * (query.shape[2] > 1), *rest)


def rows_mixed_up(shared, blocks, kept, sources):
    return shared(blocks, kept, sources.roll(1))


def tanh_activations(fuse, model):
    model.transformer.h[2].mlp.act.forward = torch.tanh


@pytest.mark.parametrize(
    ("plan", "owner", "name", "broken"),
    [
        (logit_plan, attention.KeyValueCache, "_seen", lost_padding),
        (logit_plan, Knockout, "touches", lambda _, self, columns: columns.start > 0),
        (sampled_plan, attention.KeyValueCache, "attend", stale_values),
        (sampled_plan, fast, "shared", rows_mixed_up),
        (sampled_plan, fast, "fuse_layers", tanh_activations),
    ],
)
def test_a_broken_fast_path_gives_way_to_the_stock_one(study, language_models, monkeypatch, plan, owner, name, broken):
    stock, original = study(plan(language_models), stock=True), getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **options: broken(original, *arguments, **options))
    result = study(plan(language_models))
    assert "the fast path failed its audit for model" in result.evidence_notes[-1]
    assert result.files["scores.csv"] == stock.files["scores.csv"]


@given(st.integers(0, 2**40), st.text(max_size=20), st.integers(0, 2000), st.integers(0, 300_000))
def test_the_noise_is_splitmix64(seed, prompt, step, token):
    found = -(-uniform(noise_keys([(prompt, seed)]), step, torch.tensor([[token]])).double().log()).log()
    assert float(found) == pytest.approx(by_hand.gumbel(prompt, seed, step, token))


@settings(max_examples=6)
@given(st.sampled_from([0.5, 1.0, 2.0]), st.sampled_from([(0, 1.0, 6), (3, 1.0, 3), (0, 0.5, None)]))
def test_samples_follow_the_softmax(temperature, cuts):
    top_k, top_p, kept = cuts
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    spec = LanguageModelSpec(repo="a/b", revision="a" * 7, bos=True, new_tokens=1, **settings)
    logits, draws = torch.tensor([1.5, 1.3, 1.0, 0.5, 0.0, -0.5, 9.0]), 6000
    sampler = Sampler(spec, noise_keys([("a", seed) for seed in range(draws)]), [6], keep_logits=False)
    counts = Counter(sampler(None, logits.repeat(draws, 1)).argmax(1).tolist())
    shares = (logits[:6].double() / temperature).softmax(0)
    shares = shares[: kept or int((shares.cumsum(0) < top_p).sum()) + 1]
    assert sorted(counts) == list(range(len(shares)))
    assert stats.chisquare([counts[token] for token in sorted(counts)], draws * shares / shares.sum()).pvalue > 0.001


@given(st.integers(1, 3000), st.integers(1, 8), st.integers(0, 2**32), st.booleans())
def test_the_largest_logits_are_those_of_topk(vocabulary, count, seed, in_order):
    logits = torch.randn(3, vocabulary, generator=torch.Generator().manual_seed(seed))
    # In order, all of them lie in the last run or beyond it.
    logits = logits.sort().values if in_order else logits
    best, tokens = top(logits, count)
    assert torch.equal(best, logits.topk(min(count, vocabulary)).values)
    assert torch.equal(logits.gather(1, tokens), best)
