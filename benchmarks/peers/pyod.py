"""PyOD's autoencoder, for the commands that it has an equivalent of.

    python -m benchmarks.peers.pyod scan DATA SPACE MODEL
    python -m benchmarks.peers.pyod predict MODEL DATA OUT

A scan has the space's layers, batch size and epochs, but validates only once, at the end.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from pyod.models.auto_encoder import AutoEncoder


def encode_features(flows: pd.DataFrame) -> pd.DataFrame:
    return pd.get_dummies(flows.drop(columns="label")).astype(np.float32)


def run_scan(data_path: str, space_path: str, model_path: str) -> None:
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import train_test_split

    from raysearch.tuning.space_loader import load_space

    flows, space = pd.read_csv(data_path, engine="pyarrow"), load_space(space_path)
    x, is_attack = encode_features(flows).to_numpy(), (flows["label"] != "BENIGN").to_numpy()
    train, validation = train_test_split(np.arange(len(x)), train_size=0.6, test_size=0.2)
    aucs = {}
    for config in space.iter_grid():
        for seed in range(space.seeds):
            model = AutoEncoder(
                hidden_neuron_list=[*config.encoder_widths, config.latent],
                batch_size=config.batch_size,
                epoch_num=space.epochs,
                batch_norm=False,
                dropout_rate=0,
                random_state=seed,
                verbose=0,
            ).fit(x[train[~is_attack[train]]])
            aucs[model] = roc_auc_score(
                is_attack[validation], model.decision_function(x[validation])
            )
    Path(model_path).write_bytes(pickle.dumps(max(aucs, key=aucs.__getitem__)))


def run_predict(model_path: str, data_path: str, output_path: str) -> None:
    model = pickle.loads(Path(model_path).read_bytes())
    score = model.decision_function(
        encode_features(pd.read_csv(data_path, engine="pyarrow")).to_numpy()
    )
    pd.DataFrame({"score": score, "attack": score > model.threshold_}).to_csv(
        output_path, index=False
    )


if __name__ == "__main__":
    {"scan": run_scan, "predict": run_predict}[sys.argv[1]](*sys.argv[2:])
