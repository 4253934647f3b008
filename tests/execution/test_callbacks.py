"""Ray Tune's callbacks and loggers, checked against the trials table."""

import struct

import optuna
import pytest
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from tensorboardX.proto.event_pb2 import Event

import raysearch

SPACE = {"epochs": 3, "seeds": 1, "parameters": {"width": 16, "latent": {"low": 1, "high": 7}}}


class FirstTrialPruner(optuna.pruners.BasePruner):
    def prune(self, study, trial):
        return trial.number == 0


class Recorder(tune.Callback):
    def __init__(self):
        self.rows, self.ended, self.trial_count = [], [], None

    def on_trial_result(self, iteration, trials, trial, result, **info):
        metrics = [result[name] for name in ("epoch", "val_auc", "val_mcc")]
        self.rows.append([int(trial.trial_id), trial.config["latent"], *metrics])

    def on_trial_complete(self, iteration, trials, trial, **info):
        self.ended.append(int(trial.trial_id))

    def on_experiment_end(self, trials, **info):
        self.trial_count = len(trials)


@pytest.fixture(scope="module")
def logged_run(in_process_executor, tmp_path_factory):
    directory = tmp_path_factory.mktemp("callbacks")
    uri, recorder = f"sqlite:///{directory}/mlflow.db", Recorder()
    loggers = [tune.logger.TBXLoggerCallback(), tune.logger.CSVLoggerCallback()]
    loggers += [tune.logger.JsonLoggerCallback(), MLflowLoggerCallback(uri, experiment_name="test")]
    pruner = FirstTrialPruner()
    with pytest.MonkeyPatch.context() as patch, in_process_executor():
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.chdir(directory)
        result = raysearch.search(
            space=SPACE, trials=4, pruner=pruner, callbacks=[recorder, *loggers], out="run"
        )
        yield result, recorder, uri


def test_callback_sees_every_evaluation_and_each_trial_end(logged_run):
    result, recorder, _ = logged_run
    expected = result.trials[["trial", "latent", "epoch", "val_auc", "val_mcc"]]
    assert sorted(recorder.rows) == expected.to_numpy().tolist()
    assert "pruned" in set(result.trials["state"])
    assert sorted(recorder.ended) == list(range(recorder.trial_count)) == [0, 1, 2, 3]


def read_events(path):
    """Parse a TFRecord file: a length and its checksum, then an event and its checksum."""
    content = path.read_bytes()
    while content:
        (size,) = struct.unpack_from("<Q", content)
        yield Event.FromString(content[12 : 12 + size])
        content = content[16 + size :]


def test_tensorboard_has_each_trials_curve(logged_run):
    result = logged_run[0]
    for number, rows in result.trials.groupby("trial"):
        (path,) = (result.path / "tune" / f"trial_{number}").glob("events.out.tfevents.*")
        curve = {
            event.step: value.simple_value
            for event in read_events(path)
            for value in event.summary.value
            if value.tag == "ray/tune/val_mcc"
        }
        assert curve == pytest.approx(dict(zip(rows["epoch"], rows["val_mcc"], strict=True)))


def test_mlflow_has_each_trials_parameters_and_curve(logged_run):
    from mlflow import MlflowClient

    result, _, uri = logged_run
    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("test").experiment_id])
    runs = {run.info.run_name: run for run in runs}
    for number, rows in result.trials.groupby("trial"):
        run = runs[f"trial_{number}"]
        assert run.data.params["latent"] == str(rows["latent"].iloc[0])
        history = client.get_metric_history(run.info.run_id, "val_auc")
        curve = {metric.step: metric.value for metric in history}
        assert curve == pytest.approx(dict(zip(rows["epoch"], rows["val_auc"], strict=True)))


def test_other_object_than_a_callback_is_refused():
    with pytest.raises(raysearch.InputError, match=r"must be an instance of ray\.tune\.Callback"):
        raysearch.search(callbacks=[print])
