"""The same arithmetic as the stock models, rearranged for speed. Each stage is audited before it is used.

- The denoiser runs once for all arms up to the edit, reads the text once, and replays as a CUDA graph.
- The VAE runs in float16, with activations held at 2^-8 so that they cannot overflow below 16 million.
- Convolutions are channels-last, with group norm, SiLU, biases and residuals fused in Triton.
- Crops are resized on the device. Scorers run float16 blocks on a float32 residual stream.
- Grounding DINO's attentions are one kernel each, and its text branch runs once.
- A language model shares the tokens and layers before the first edit.
"""


class Unsupported(Exception):
    """This model has no fast path, so the stock one serves."""


def require(condition: object, feature: str) -> None:
    if not condition:
        raise Unsupported(f"the fast path needs {feature}")
