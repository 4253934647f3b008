import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import confusion_matrix, roc_auc_score

import raysearch
from raysearch.data.datasets.demo import generate_flows
from raysearch.engine.device import Hardware
from raysearch.engine.serialization import deserialize_checkpoint
from raysearch.execution.task import PackTask, TrialTask, run_task
from raysearch.models import autoencoder
from raysearch.models.base import EncodedSplit, TrainingData
from raysearch.models.trainer import EpochRange
from raysearch.models.validation import EvaluationConfig


@pytest.mark.parametrize("hardware", [Hardware(), Hardware(emulate_gpu=True)], ids=["cpu", "gpu"])
@pytest.mark.parametrize("test_attack_count", [0, 50])
def test_test_metrics_are_those_of_each_stored_model(hardware, test_attack_count):
    rng = np.random.default_rng(0)

    def generate_split(attack_count):
        classes = np.repeat([0, 1], [200, attack_count])
        x = rng.random((len(classes), 6)) * (0.7 + 0.3 * classes[:, None])
        return EncodedSplit(x.astype(np.float32), classes)

    data = TrainingData(generate_split(0), generate_split(50), ("normal", "attack"))
    test = generate_split(test_attack_count)
    configs = [autoencoder.CONFIG(latent=n, score=("mse", "whitened")) for n in (2, 5, 9)]
    trials = [TrialTask(i, config, (0, i), 3, None, b"") for i, config in enumerate(configs)]
    settings = EpochRange(0, 3), EvaluationConfig(), "fp32", data.class_names
    task = PackTask("ae", trials, ("minmax", None), *settings)
    for config, update in zip(configs, run_task(task, data, test, hardware), strict=True):
        best = {
            name: values[np.argmax(update.curve["auc"])] for name, values in update.curve.items()
        }
        model = deserialize_checkpoint(update.state, "model")
        scorer = autoencoder.create_scorer([config.with_choice(best)], [model], 6)
        score = scorer.score(torch.tensor(test.x)).values[0].numpy()
        counts = confusion_matrix(test.classes, score > best["threshold"], labels=[0, 1])
        assert [update.test[name] for name in ("tn", "fp", "fn", "tp")] == counts.ravel().tolist()
        auc = pytest.approx(roc_auc_score(test.classes, score)) if test_attack_count else None
        assert update.test["auc"] == auc


@pytest.mark.parametrize("model", ["ae", "icvae-dnn"])
def test_scan_reports_attack_type_that_only_test_rows_have(model, in_process_executor, tmp_path):
    flows = pd.DataFrame(generate_flows())
    unseen = flows["label"].value_counts().index[-1]
    flows[1::2].to_csv(tmp_path / "test.csv", index=False)
    space = {"model": model, "epochs": 1, "seeds": 1, "blend": False, "parameters": {"latent": [3]}}
    with in_process_executor():
        result = raysearch.scan(
            flows[::2].query("label != @unseen"),
            test=tmp_path / "test.csv",
            space=space,
            out=tmp_path / "run",
        )
    (test_summary,) = result.summary["tests"].values()
    expected = test_summary["tpr_by_class"][unseen]["tpr"]
    assert result.trials[f"test_tpr_{unseen}"].item() == pytest.approx(expected)
