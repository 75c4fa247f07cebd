"""SAEs and plain directions."""

from refute.errors import ModelError
from refute.models.featurizers.base import Featurizer
from refute.models.featurizers.goodfire import BatchTopK
from refute.models.loading import Loading, random_weights
from refute.plan.models import FeaturizerSpec

REHEARSAL_K = 10


def load_featurizer(spec: FeaturizerSpec, loading: Loading, width: int) -> Featurizer:
    """In float32, on the device. `width` is that of the block which it reads and steers."""
    featurizer: Featurizer
    if loading.rehearse and not spec.code:
        with random_weights(loading.device):
            featurizer = BatchTopK(width, spec.features, spec.k or REHEARSAL_K)
    elif spec.kind == "goodfire" and spec.file and spec.k:
        featurizer = BatchTopK.load(loading.folder / spec.file, spec.k).to(loading.device)
    else:
        raise ModelError(f"featurizer.kind: {spec.kind} cannot be loaded")
    features, own_width = featurizer.directions.shape
    if own_width != width:
        raise ModelError(
            f"featurizer: {spec.label} has width {own_width}, but intervention.site has width {width}. "
            "Name the block that it was trained on."
        )
    if features != spec.features:
        raise ModelError(
            f"featurizer.features is {spec.features}, but {spec.label} has {features}. Correct it."
        )
    return featurizer
