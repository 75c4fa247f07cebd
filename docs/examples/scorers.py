"""A scorer of images. It reads no text, so it cannot be the first scorer, which also measures the subject."""

import numpy as np


class Darkness:
    def __init__(self, folder, device):
        pass

    def similarity(self, image, texts):
        darkness = 1 - np.asarray(image.convert("L")).mean() / 255
        return [darkness] + [0.0] * (len(texts) - 1)
