import numpy as np


class Darkness:
    def __init__(self, folder, device):
        pass

    def similarity(self, image, texts):
        darkness = 1 - np.asarray(image.convert("L")).mean() / 255
        return [darkness] + [0.0] * (len(texts) - 1)
