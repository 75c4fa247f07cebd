"""Have sae-lens write tiny random SAEs here, each with what sae-lens itself computes after loading it again.

Run it in an environment of its own, once with sae-lens 6 (6.61.5) and once with 5 (5.11.0).
"""

from pathlib import Path

import sae_lens
import torch
from safetensors.torch import save_file

SIZE = {"d_in": 6, "d_sae": 12}


def version_6():
    def standard(**options):
        return sae_lens.StandardSAE(sae_lens.StandardSAEConfig(**SIZE, **options))

    def top_k(**options):
        return sae_lens.TopKSAE(sae_lens.TopKSAEConfig(**SIZE, k=3, **options))

    trained = sae_lens.BatchTopKTrainingSAE(sae_lens.BatchTopKTrainingSAEConfig(**SIZE, k=3))
    trained.topk_threshold.fill_(0.7)
    return {
        "standard": standard(),
        "no_input_bias": standard(apply_b_dec_to_input=False),
        "layer_norm": standard(normalize_activations="layer_norm"),
        "constant_norm": standard(normalize_activations="constant_norm_rescale"),
        "topk": top_k(),
        "topk_rescaled": top_k(rescale_acts_by_decoder_norm=True),
        "jumprelu": sae_lens.JumpReLUSAE(sae_lens.JumpReLUSAEConfig(**SIZE)),
        "batchtopk": trained,
        "refused_gated": sae_lens.GatedSAE(sae_lens.GatedSAEConfig(**SIZE)),
    }


def version_5():
    def build(activation, **arguments):
        unused = ["context_size", "model_name", "hook_layer", "hook_head_index", "prepend_bos", "dataset_path"]
        unused += ["dataset_trust_remote_code", "sae_lens_training_version"]
        config = dict.fromkeys(unused) | SIZE | {"dtype": "float32", "device": "cpu", "hook_name": "block"}
        config |= {"architecture": "standard", "apply_b_dec_to_input": True, "normalize_activations": "none"}
        config |= {"activation_fn_str": activation, "activation_fn_kwargs": arguments}
        return sae_lens.SAE.from_dict(config | {"finetuning_scaling_factor": False})

    return {"v5_relu": build("relu"), "v5_topk": build("topk", k=3), "refused_v5_tanh": build("tanh-relu")}


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for name, sae in (version_5 if sae_lens.__version__ < "6" else version_6)().items():
        for parameter in sae.parameters():
            parameter.normal_()
        folder = Path(__file__).parent / name
        folder.mkdir(exist_ok=True)
        getattr(sae, "save_inference_model", sae.save_model)(folder)
        loaded = sae_lens.SAE.load_from_disk(str(folder))
        activations = 3 * torch.randn(9, SIZE["d_in"]) + 1
        features = loaded.encode(activations)
        answers = {"activations": activations, "features": features, "reconstruction": loaded.decode(features)}
        save_file(answers | {"W_dec": loaded.W_dec.data}, folder / "answers.safetensors")
