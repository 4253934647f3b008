import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from raysearch.data import Encoding
from raysearch.data.datasets.demo import DEMO_LATENT_SIZE
from raysearch.errors import InputError


def count_classes(dataset, *splits):
    return pd.DataFrame(dataset.report.class_counts)[list(splits)].sum(axis=1).to_dict()


def test_demo_has_its_stated_latent_size(load_data):
    demo = load_data("demo")
    levels = np.log(demo.table.numbers[demo.row_type == 0])
    assert (np.linalg.eigvalsh(np.corrcoef(levels.T)) > 0.2).sum() == DEMO_LATENT_SIZE
    assert demo.generated
    assert demo.report.generated


def test_misspelt_name_gets_a_suggestion(load_data):
    with pytest.raises(InputError, match="Did you mean 'nsl-kdd'"):
        load_data("nslkdd")


def test_importing_the_package_loads_no_heavy_library():
    heavy = "{'torch', 'ray', 'optuna', 'sklearn', 'pandas', 'pooch'}"
    code = f"import sys, raysearch.data; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_nsl_kdd_has_the_counts_of_songs_table_1(data_dir, load_data):
    dataset = load_data("nsl-kdd", data_dir=data_dir)
    assert dataset.classes == ("normal", "Probe", "DoS", "U2R", "R2L")
    expected = [60642 + 6701, 10451 + 1205, 41325 + 4602, 50 + 2, 908 + 87]
    assert list(count_classes(dataset, "train", "validation").values()) == expected
    assert len(dataset.validation) == pytest.approx(12597, abs=10)
    assert dataset.report.inputs == 122


def test_nsl_kdd_20_has_the_counts_of_yangs_table_2(data_dir, load_data, encode_all):
    dataset = load_data("nsl-kdd-20", data_dir=data_dir)
    assert list(count_classes(dataset, "train", "validation").values()) == [
        13449,
        2289,
        9234,
        11,
        209,
    ]
    assert list(count_classes(dataset, "KDDTest+").values()) == [9711, 2421, 7458, 200, 2754]
    assert list(count_classes(dataset, "KDDTest-21").values()) == [2152, 2402, 4342, 200, 2754]
    matrix = encode_all(dataset)
    assert matrix.shape[1] == 122
    assert (matrix[:, 38:].sum(axis=1) == 3).all()


def test_songs_columns_are_clipped_at_the_upper_fence(data_dir, load_data):
    dataset = load_data("nsl-kdd-song", data_dir=data_dir)
    rows = dataset.train[dataset.row_type[dataset.train] == 0]
    matrix = Encoding.fit(dataset, rows, "minmax").encode(dataset.table)
    duration, sent = dataset.table.numbers.T[:2]
    first, third = np.percentile(sent[rows], [25, 75])
    fence = third + 1.5 * (third - first)
    assert matrix.shape[1] == 96
    np.testing.assert_array_equal(matrix[:, 0], duration > 0)
    np.testing.assert_allclose(matrix[:, 1], np.minimum(sent, fence) / fence, rtol=1e-6)


def test_unsw_testing_file_has_the_counts_of_yangs_table_3(
    data_dir, write_file, load_data, tmp_path
):
    name = "unsw-nb15/UNSW_NB15_testing-set.csv.gz"
    write_file((data_dir / name).read_bytes(), name)
    dataset = load_data("unsw-nb15", data_dir=tmp_path)
    expected = [37000, 677, 583, 4089, 11132, 6062, 18871, 3496, 378, 44]
    assert list(count_classes(dataset, "train", "validation", "test").values()) == expected
    assert dataset.report.inputs == 190
    assert "re-split" in dataset.report.notes[0]


@pytest.mark.parametrize("names", [("training", "testing"), ("testing", "training")])
def test_larger_unsw_file_trains_and_both_give_categories(
    flows, write_file, load_data, tmp_path, names
):
    flows = flows.rename(columns={"Label": "attack_cat"})
    flows["label"] = (flows["attack_cat"] != "BENIGN") * 1
    flows.loc[299, "proto"] = "ospf"
    for name, rows in zip(names, (flows[:200], flows[200:]), strict=True):
        write_file(rows, f"unsw-nb15/UNSW_NB15_{name}-set.csv")
    dataset = load_data("unsw-nb15", data_dir=tmp_path)
    assert len(dataset.tests["test"]) == 100
    assert dataset.report.inputs == 3 + 4
    assert bool(dataset.report.notes) == (names[0] == "testing")


def test_iotid20_is_prepared_as_song_describes(data_dir, write_file, load_data, tmp_path):
    read_sample = pd.read_csv(data_dir / "iotid20/first-24-rows.tsv", sep="\t")
    rows = pd.concat([read_sample] * 20, ignore_index=True)
    rows["Flow_Duration"] += rows.index**2
    rows.loc[:2, "Flow_Byts/s"] = np.inf, np.nan, np.inf
    write_file(rows, "iotid20/IoT Network Intrusion Dataset.csv")
    dataset = load_data("iotid20", data_dir=tmp_path)
    # The paper counts 77, one too many: 83 features, less 4 dropped and 3 categorical.
    assert len(dataset.table.numeric) == 76
    assert dataset.report.inputs == 76 + 9
    assert dataset.report.repairs == {"rows with a missing or infinite number dropped": 3}
    assert dataset.classes == ("normal", "DoS", "Mirai", "Scan")
    assert len(dataset.train) == pytest.approx(0.8 * 477, abs=4)


def test_both_n_baiot_layouts_give_the_same_data(write_file, load_data, tmp_path):
    rng = np.random.default_rng(0)
    file_labels = {
        "benign": "benign_traffic",
        "gafgyt.udp": "gafgyt_attacks/udp",
        "mirai.udp": "mirai_attacks/udp",
        "mirai.scan": "mirai_attacks/scan",
    }
    for number, device in ((1, "Danmini_Doorbell"), (2, "Ecobee_Thermostat")):
        for kaggle, uci in file_labels.items():
            rows = pd.DataFrame(rng.random((50, 2)), columns=["H_L5_weight", "H_L5_mean"])
            write_file(rows, f"kaggle/n-baiot/{number}.{kaggle}.csv")
            write_file(rows, f"uci/n-baiot/{device}/{uci}.csv")
    write_file("DeviceID,DeviceName\n", "kaggle/n-baiot/device_info.csv")
    dataset = load_data("n-baiot", data_dir=tmp_path / "uci", device="ecobee")
    assert (
        dataset.fingerprint
        == load_data("n-baiot", data_dir=tmp_path / "kaggle", device=2).fingerprint
    )
    assert dataset.types == ("normal", "gafgyt.udp", "mirai.scan", "mirai.udp")
    assert count_classes(dataset, "test") == {"normal": 5, "gafgyt": 5, "mirai": 10}
    with pytest.raises(InputError, match=r"--device 1 \(Danmini_Doorbell\), 2"):
        load_data("n-baiot", data_dir=tmp_path / "uci")


def test_real_n_baiot_files_give_115_inputs(data_dir, write_file, load_data, encode_all, tmp_path):
    for head, name in (("benign_traffic", "1.benign"), ("scan", "1.gafgyt.scan")):
        write_file(
            (data_dir / f"n-baiot-heads/{head}.csv.gz").read_bytes(), f"n-baiot/{name}.csv.gz"
        )
    matrix = encode_all(load_data("n-baiot", data_dir=tmp_path))
    assert matrix.shape == (598, 115)
    assert np.isfinite(matrix).all()


@pytest.mark.parametrize("name", ["iotid20", "n-baiot"])
def test_manual_download_error_names_the_directory(load_data, tmp_path, name):
    with pytest.raises(InputError, match="Download") as raised:
        load_data(name, data_dir=tmp_path)
    assert str(tmp_path / name) in str(raised.value)
