"""An SAE in a format of its own."""

from safetensors.torch import load_file


class TiedRelu:
    def __init__(self, folder, device):
        tensors = load_file(folder / "sae.safetensors", device=str(device))
        self.directions, self.bias = tensors["weight"], tensors["bias"]

    def encode(self, activations):
        return (activations @ self.directions.T + self.bias).relu()

    def decode(self, features):
        return features @ self.directions
