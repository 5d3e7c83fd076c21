import numpy as np
import pytest
from scipy import ndimage

import wideattn
from tests.model.models import architecture, assert_close, random_weights, tokens_of
from wideattn.model.dropout import Noise
from wideattn.model.weights import Blueprint
from wideattn.system.errors import UserError


@pytest.mark.parametrize("patch", [3, 5])
def test_each_pixel_gets_a_convolution_and_cls_gets_none(patch):
    plain = architecture(length=36, vocabulary=257)
    a = plain.model_copy(update={"embedding": "patches", "patch": patch, "image_side": 6})
    weights, tokens = random_weights(a), tokens_of([36], vocabulary=257)
    patched = Blueprint(a).model(weights).backbone.embedding
    filters = weights.pop("embedding.filters")
    unpatched = Blueprint(plain).model(weights).backbone.embedding
    added = (patched(patched.ids(tokens)) - unpatched(patched.ids(tokens)))[0]

    for channel, kernel in enumerate(filters.T):
        centred = (kernel - kernel.mean()).reshape(patch, patch)
        expected = ndimage.correlate(tokens.reshape(6, 6) / 32, centred, mode="nearest").clip(0)
        assert_close(added[:, channel], np.append(0, expected))


def test_token_dropout_drops_the_patch_too():
    changes = {"embedding": "patches", "patch": 3, "image_side": 6, "token_dropout": 0.5}
    a = architecture(length=36, vocabulary=257).model_copy(update=changes)
    embedding = Blueprint(a).model(random_weights(a)).backbone.embedding
    ids, noise = embedding.ids(tokens_of([36], vocabulary=257)), Noise.for_step(0, 0, 1)
    dropped = np.array(noise.picks(ids.shape, 0.5))[0] & (np.arange(37) > 0)
    assert dropped.any()
    assert_close(embedding(ids, noise)[0][dropped], embedding.positions(37)[dropped])


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("demo", {}, "is for images"),
        ("image-small", {"data.shrink": 2}, "set data.length = 256"),
        ("image-small", {"data.shrink": 3}, "must divide"),
        ("image-small", {"train.denoise": 0.1}, "must hide"),
        ("image-small", {"profile.lengths": [128]}, "cannot pass"),
    ],
)
def test_a_patch_needs_a_whole_image(preset, changes, message):
    with pytest.raises(UserError, match=message):
        wideattn.load_study(preset, {"model.patch": 3} | changes)
