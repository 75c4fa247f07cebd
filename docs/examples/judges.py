"""A scorer of text."""


class Exclamations:
    def __init__(self, folder, device):
        pass

    def score(self, texts, prompts):
        return [text.count("!") for text in texts]
