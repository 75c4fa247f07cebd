"""SAEs and plain directions."""

from refute.base.errors import ModelError
from refute.models.featurizers import saelens, sdxl_unbox, sparsify
from refute.models.featurizers.base import Featurizer
from refute.models.featurizers.custom import CustomFeaturizer
from refute.models.featurizers.direction import Directions
from refute.models.featurizers.goodfire import BatchTopK
from refute.models.layouts import SAE_FOLDERS
from refute.models.loading import Loading, random_weights
from refute.plan.models import FeaturizerSpec

REHEARSAL_K = 10
FOLDER_READERS = {
    "sdxl_unbox": sdxl_unbox.load,
    "saeuron": sparsify.load,
    "sparsify": sparsify.load,
    "saelens": saelens.load,
}


def read_featurizer(spec: FeaturizerSpec, loading: Loading) -> Featurizer:
    """In float32, on the device, of whatever size its files give it."""
    path = loading.folder / (spec.file or ".")
    if spec.code:
        return CustomFeaturizer(spec.code, loading)
    if spec.kind == "direction":
        return Directions(path, loading.device)
    if spec.kind == "goodfire":
        assert spec.k
        return BatchTopK.load(path, spec.k, loading.device)
    config, checkpoint = SAE_FOLDERS[spec.kind]
    return FOLDER_READERS[spec.kind](path / config, path / checkpoint, loading.device)


def load_featurizer(spec: FeaturizerSpec, loading: Loading, width: int) -> Featurizer:
    """Checked against the plan. `width` is that of the block which it reads and steers."""
    if loading.rehearse and not spec.code:
        with random_weights(loading.device):
            return BatchTopK(width, spec.features, spec.k or REHEARSAL_K)
    featurizer = read_featurizer(spec, loading)
    features, own_width = featurizer.directions.shape
    if own_width != width:
        fix = "Name the block that it was trained on."
        if features == width and spec.kind in ("direction", "custom"):
            fix = "Transpose its directions, to (features, width)."
        raise ModelError(
            f"featurizer: {spec.label} has width {own_width}, but intervention.site has width {width}. {fix}"
        )
    if features != spec.features:
        raise ModelError(f"featurizer.features is {spec.features}, but {spec.label} has {features}. Correct it.")
    return featurizer
