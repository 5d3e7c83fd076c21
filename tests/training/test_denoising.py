import numpy as np
import pytest

import wideattn
from tests.model import reference
from tests.model.models import architecture, assert_close, random_weights, tokens_of
from tests.studies import ONE_RUN, tiny
from wideattn.classify.calibration import DenoisingCalibrated
from wideattn.config.data import DataConfig
from wideattn.config.train import TrainConfig
from wideattn.data import dataset
from wideattn.model.dropout import Noise
from wideattn.model.transformer import Transformer
from wideattn.model.weights import Blueprint

PLAIN = {"denoising": True, "dropout": 0.0, "attention_dropout": 0.0}


@pytest.mark.parametrize("inputs", [1, 2])
def test_the_token_loss_is_of_the_hidden_tokens_alone(inputs, monkeypatch):
    config, seen = architecture(**PLAIN, inputs=inputs), {}
    tokens = tokens_of([40, 25] * 4 * inputs).reshape(config.tokens_shape(8, 40))
    real = Transformer.with_token_logits

    def watched(self, shown, noise):
        seen["shown"], seen["logits"] = np.asarray(shown), real(self, shown, noise)
        return seen["logits"]

    monkeypatch.setattr(Transformer, "with_token_logits", watched)
    model = Blueprint(config).model(random_weights(config))
    batch = {"tokens": tokens, "targets": np.zeros(8, int)}
    losses = DenoisingCalibrated(DataConfig()).training_losses(
        model, batch, Noise.for_step(0, 0, 8), TrainConfig(denoise=0.3)
    )
    hidden = seen["shown"] != tokens
    assert set(seen["shown"][hidden]) == {config.hidden_token}
    assert tokens[hidden].all()  # never padding
    assert hidden.sum() / (tokens > 0).sum() == pytest.approx(0.3, abs=0.08)
    chances = reference.softmax(np.asarray(seen["logits"][1], float))
    surprise = -np.log(np.take_along_axis(chances, tokens[..., None], -1)[..., 0])
    expected = [own[where].mean() for own, where in zip(surprise, hidden, strict=True)]
    assert_close(losses["token_loss"], np.array(expected))


@pytest.mark.slow
def test_both_losses_are_logged_and_evaluation_hides_nothing(tmp_path):
    study = tiny(ONE_RUN | {"train.denoise": 0.5, "train.accumulate": 2, "train.steps": 30})
    result = wideattn.compare(study, tmp_path).iloc[0]
    curves = wideattn.load_results(tmp_path).curves
    assert curves.token_loss[-5:].mean() < curves.token_loss[:5].mean()
    assert result.kernel == "blocked"  # training computes every row
    run, test = wideattn.load_run(tmp_path / "runs/1x2-seed0"), dataset.load(study.data).test
    chances = reference.softmax(reference.logits(run.weights, run.architecture, test.tokens()))
    loss = -np.log(chances[np.arange(len(test)), test.labels]).mean()
    assert result.test_loss == pytest.approx(loss, rel=1e-4)


@pytest.mark.slow
def test_a_task_with_a_target_at_every_position_can_denoise(tmp_path):
    sizes = {"train.steps": 4, "train.denoise": 0.1, "profile.enabled": False}
    study = wideattn.load_study("hops-small", ONE_RUN | sizes | {"data.hops": [1, 2]})
    wideattn.compare(study, tmp_path)
    assert wideattn.load_results(tmp_path).curves.token_loss.notna().all()
    assert "## By hops" in (tmp_path / "report.md").read_text()
