"""Two head detectors that share no weights, pictures, architecture or patch grid."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional

from refute.lab.species import SPECIES
from refute.lab.train.fitting import Trainer
from refute.lab.train.scorers import teach_text
from refute.lab.train.views import Views, vision_config
from refute.lab.train.vocabulary import clip_tokenizer, text_config

HEADS = [f"{name} {part}" for name in ["animal", "an animal", *SPECIES] for part in ("head", "face")]
OTHER_THINGS = ["car", "tree", "house", "a chair", "sky", "hand", "human hand", "person", "text", "animal tail"]
TEXT_WIDTH = 32


def train_owlv2(trainer: Trainer, folder: Path) -> None:
    _train(trainer, folder, "Owlv2", vision_config(side=64, patch=8, layers=3))


def train_owlvit(trainer: Trainer, folder: Path) -> None:
    _train(trainer, folder, "OwlViT", vision_config(side=70, patch=10, layers=4))


def _train(trainer: Trainer, folder: Path, family: str, vision: dict[str, int]) -> None:
    def stock(kind: str) -> Any:
        return getattr(transformers, family + kind)

    side, grid = vision["image_size"], vision["image_size"] // vision["patch_size"]
    queries = HEADS + OTHER_THINGS * 4
    tokenizer = clip_tokenizer(queries, model_max_length=16, pad_token="!")
    text = text_config(tokenizer, TEXT_WIDTH, TEXT_WIDTH)
    config = stock("Config")(text_config=text, vision_config=vision, projection_dim=text.pop("projection_dim"))
    model = stock("ForObjectDetection")(config).to(trainer.device)
    # The stock initialisation of the heads is meant to be overwritten by a checkpoint, and saturates them.
    for layer in (*model.box_head.modules(), *model.class_head.modules()):
        if isinstance(layer, torch.nn.Linear):
            layer.reset_parameters()
    preprocessor = stock("ImageProcessor")(size={"height": side, "width": side})

    meanings = torch.eye(2, TEXT_WIDTH, device=trainer.device)
    wanted = meanings[[int(query not in HEADS) for query in queries]]
    ids = tokenizer(queries, padding="max_length", return_tensors="pt").input_ids
    teach_text(trainer, model, lambda ids: model.base_model.get_text_features(ids).pooler_output, ids, wanted)

    views = Views(trainer, side, preprocessor.image_mean, preprocessor.image_std, cropped=0)
    steps = (torch.arange(grid, device=trainer.device) + 0.5) / grid
    patches = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2).flatten(0, 1)

    def loss() -> Tensor:
        view = views.sample()
        with trainer.half_precision():
            feature_map = model.image_embedder(view.pixels)[0]
        features = feature_map.float().flatten(1, 2)
        logits = model.class_predictor(features, meanings.expand(len(features), -1, -1))[0]
        boxes = model.box_predictor(features, feature_map)
        on_head = view.intact * (-(patches - view.box[:, None, :2]).square().sum(2) / 0.15**2).exp()
        box_error: Tensor = ((boxes - view.box[:, None]).abs().sum(2) * on_head).sum() / on_head.sum()
        return box_error + functional.binary_cross_entropy_with_logits(logits, on_head[..., None] * meanings[:, 0])

    trainer.fit("images", model, loss, steps=3500)
    model.cpu().save_pretrained(folder)
    stock("Processor")(preprocessor, tokenizer).save_pretrained(folder)
