"""A detector that needs no model."""

from PIL import Image, ImageChops


class Foreground:
    """The box around all that differs from the top left pixel."""

    def __init__(self, folder, device):
        pass

    def detect(self, image, queries):
        difference = ImageChops.difference(image, Image.new("RGB", image.size, image.getpixel((0, 0))))
        box = difference.convert("L").point(lambda level: 255 * (level > 40)).getbbox()
        return [(*box, 1.0)] if box else []
