import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raysearch.data import load_dataset
from raysearch.data.splits import stratified_group_split
from raysearch.errors import InputError


def list_sets(dataset):
    return [dataset.train, dataset.validation, *dataset.tests.values()]


def test_split_is_a_stratified_partition(flows, load_data):
    dataset = load_data(flows)
    assert sorted(np.concatenate(list_sets(dataset))) == list(range(300))
    for rows, fraction in zip(list_sets(dataset), (0.6, 0.2, 0.2), strict=True):
        counts = flows["Label"][rows].value_counts()
        assert (counts - fraction * flows["Label"].value_counts()).abs().max() <= 1


def test_test_file_stays_whole_and_the_rest_splits_80_20(flows, load_data):
    dataset = load_data(flows[:200], test=flows[200:])
    assert dataset.tests["test"].tolist() == list(range(200, 300))
    assert len(dataset.validation) == pytest.approx(40, abs=2)


def test_fingerprint_depends_on_content_labels_and_seed(flows, load_data):
    changed, relabelled = flows.copy(), flows.copy()
    changed.loc[7, "skew"] += 1
    relabelled.loc[7, "Label"] = "Worm"
    rename = flows.replace("tcp", "sctp")
    datasets = [
        load_data(flows),
        load_data(flows, seed=1),
        load_data(changed),
        load_data(relabelled),
        load_data(rename),
    ]
    assert len({dataset.fingerprint for dataset in datasets}) == 5
    assert load_data(flows.copy()).fingerprint == datasets[0].fingerprint


def test_rare_duplicates_stay_on_one_side_of_splits_and_folds(flows, load_data):
    copies = flows.loc[flows.index.repeat([2, 3, 4] * 100)].sample(frac=1, random_state=0)
    dataset = load_data(copies.assign(id=range(900)))
    train, validation, test = (set(copies.index[rows]) for rows in list_sets(dataset))
    assert len(train) + len(validation) + len(test) == copies.index.nunique()
    for fit, held_out in dataset.split_folds(4):
        assert not set(copies.index[fit]) & set(copies.index[held_out])


@pytest.mark.parametrize("seed", range(3))
def test_repeated_normal_rows_are_in_every_set_and_fold_in_proportion(flows, load_data, seed):
    normal = flows.index[flows["Label"] == "BENIGN"]
    copy_counts = pd.Series([5, 23, 400], normal[:3])
    copies = flows.loc[[*flows.index, *copy_counts.index.repeat(copy_counts - 1)]]
    dataset = load_data(copies, seed)
    sets = [*list_sets(dataset), *(rows for _, rows in dataset.split_folds(2))]
    for rows, fraction in zip(sets, (0.6, 0.2, 0.2, 0.4, 0.4), strict=True):
        counts = copies.index[rows].value_counts()[copy_counts.index]
        assert (counts - fraction * copy_counts).abs().max() <= 1


def test_version_1_roles_keep_a_repeated_row_in_one_set(flows, load_data):
    index = flows.index[flows["Label"] == "BENIGN"][0]
    copies = flows.loc[[*flows.index, *[index] * 99]]
    roles = load_data(copies).roles.model_copy(update={"version": 1})
    dataset = load_dataset(copies, roles=roles)
    assert sorted((copies.index[rows] == index).sum() for rows in list_sets(dataset)) == [0, 0, 100]
    assert all((copies.index[r] == index).sum() in (0, 100) for _, r in dataset.split_folds(3))


def test_data_of_only_repeated_rows_is_split(flows, load_data):
    dataset = load_data(pd.concat([flows[flows["Label"] == "BENIGN"][:4]] * 10))
    assert list(map(len, list_sets(dataset))) == [24, 8, 8]


@pytest.mark.parametrize("seed", range(3))
def test_repeated_attack_row_never_crosses_the_test_split(flows, load_data, seed):
    index = flows.index[flows["Label"] == "DoS"][0]
    copies = flows.loc[[*flows.index, *[index] * 999]]
    counts = [(copies.index[rows] == index).sum() for rows in list_sets(load_data(copies, seed))]
    assert counts == [750, 250, 0]


def test_single_attack_row_gets_an_error_with_the_count(flows, load_data):
    flows["Label"] = ["DoS"] + ["BENIGN"] * 299
    with pytest.raises(InputError, match=r"It has 1 attack row to split, of 300 rows.*--holdout"):
        load_data(flows)
    assert 0 in load_data(flows, holdout="DoS").test


def test_folds_hold_out_each_row_once_and_never_a_test_row(flows, load_data):
    dataset = load_data(flows)
    held_out = [rows for _, rows in dataset.split_folds(5)]
    assert sorted(np.concatenate(held_out)) == sorted([*dataset.train, *dataset.validation])
    counts = np.array([np.bincount(dataset.row_type[rows]) for rows in held_out])
    assert np.ptp(counts, axis=0).max() <= 1


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.integers(1, 50), min_size=1, max_size=8), min_size=1, max_size=4))
def test_each_class_fills_as_many_sets_as_it_has_groups(group_sizes_by_class):
    sizes = np.concatenate(group_sizes_by_class)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    labels = np.repeat(range(len(group_sizes_by_class)), list(map(sum, group_sizes_by_class)))
    row_set = stratified_group_split(groups, labels, (0.8, 0.1, 0.1), seed=0)
    assert pd.Series(row_set).groupby(groups).nunique().max() == 1
    for label, group_sizes in enumerate(group_sizes_by_class):
        assert set(row_set[labels == label]) == set(range(min(3, len(group_sizes))))


def test_group_column_keeps_groups_whole_and_is_no_feature(flows, load_data, get_columns):
    flows["host"] = [f"h{n % 11}" for n in range(300)]
    dataset = load_data(flows, group_column="host")
    assert sum(flows["host"][rows].nunique() for rows in list_sets(dataset)) == 11
    assert get_columns(dataset)["host"].role == "left out"


@pytest.mark.parametrize(
    "time_pattern",
    ["%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d %b %Y", None],
)
def test_time_split_trains_on_the_earliest_rows(flows, write_file, load_data, time_pattern):
    times = pd.date_range("2024-01-01", periods=300, freq="7h").to_series()
    times = times.sample(frac=1, random_state=0).reset_index(drop=True)
    flows["when"] = (
        times.dt.strftime(time_pattern) if time_pattern else times.map(pd.Timestamp.timestamp)
    )
    train, validation, test = (
        times[r] for r in list_sets(load_data(write_file(flows), time_column="when"))
    )
    assert train.max() < validation.min() <= validation.max() < test.min()
    assert len(train) == pytest.approx(180, abs=3)


def test_ambiguous_dates_require_time_format(flows, load_data):
    flows["when"] = [f"{1 + n % 12:02}/{1 + n // 25:02}/2024" for n in range(300)]
    with pytest.raises(InputError, match=r"day or the month. Pass --time-format"):
        load_data(flows, time_column="when")
    assert load_data(flows, time_column="when", time_format="%d/%m/%Y").train.max() < 200


def test_time_split_without_late_attacks_is_rejected(flows, load_data):
    flows = flows.sort_values("Label", ascending=False).assign(ts=range(300))
    with pytest.raises(InputError, match=r"in order of 'ts'.* no attack rows"):
        load_data(flows, time_column="ts")


def test_twelve_hour_clock_puts_the_afternoon_last(flows, load_data):
    times = pd.date_range("2020-03-14 08:00", periods=300, freq="100s")
    dataset = load_data(flows.assign(when=times.strftime("%d/%m/%Y %I:%M:%S")), time_column="when")
    assert dataset.train.max() < dataset.validation.min() < dataset.test.min()
    assert "12-hour clock" in dataset.report.notes[0]


def test_duplicates_that_prevent_the_split_get_a_warning(flows, load_data):
    flood = flows[:32].assign(
        Label="flood", proto="udp", bytes=[1, 2] + [3] * 30, duration=0, skew=0
    )
    (note,) = load_data(pd.concat([flows, flood])).report.notes
    assert "prevents a 60/20/20 split of 'flood'" in note
