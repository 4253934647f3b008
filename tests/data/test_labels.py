"""Which label values mean normal traffic, an attack, or no label."""

import numpy as np
import pytest

from raysearch.errors import InputError


@pytest.mark.parametrize("column", ["Label", "class", "attack_cat", " is_attack"])
@pytest.mark.parametrize(
    ("normal", "attack"), [(0, 1), (0.0, 1.0), (False, True), ("normal.", "Anomaly")]
)
def test_standard_labels_are_detected(
    flows, write_file, load_data, column, normal, attack, get_row_types
):
    is_normal = flows.pop("Label") == "BENIGN"
    flows[column] = np.where(is_normal, normal, attack)
    for source in (flows, write_file(flows)):
        assert get_row_types(load_data(source)) == np.where(is_normal, "normal", "attack").tolist()


def test_attack_names_merge_across_case(flows, load_data, get_row_types):
    expected = flows["Label"].replace("BENIGN", "normal").tolist()
    flows.loc[200:, "Label"] = flows["Label"][200:].str.lower() + " "
    assert get_row_types(load_data(flows)) == expected


@pytest.mark.parametrize(("good", "bad"), [("ok", "bad"), (1, -1), ("-", "bad")])
def test_unknown_normal_value_requires_the_normal_option(flows, load_data, good, bad):
    is_normal = flows["Label"] == "BENIGN"
    flows["Label"] = np.where(is_normal, good, bad)
    with pytest.raises(InputError, match="Pass --normal VALUE"):
        load_data(flows)
    np.testing.assert_array_equal(load_data(flows, normal=good).row_type == 0, is_normal)


def test_normal_traffic_alone_is_valid_and_reported(flows, load_data):
    for source in (flows.drop(columns="Label"), flows.assign(Label="benign")):
        dataset = load_data(source)
        assert dataset.types == dataset.classes == ("normal",)
        assert "normal" in dataset.report.notes[0]


@pytest.mark.parametrize(
    ("label", "options", "message"),
    [
        ("DoS", {}, "one class only, 'DoS'"),
        ("BENIGN", {"label": "Lable"}, "no column 'Lable'. Did you mean 'Label'"),
        (["BENIGN", "DoS"] * 150, {"normal": "benin"}, "Did you mean 'BENIGN'"),
        (range(300), {}, "300 labels; the limit is 200"),
        (["DoS"] + ["BENIGN"] * 299, {}, "no attack rows in its validation set"),
    ],
)
def test_invalid_labels_error_names_the_cause(flows, load_data, label, options, message):
    with pytest.raises(InputError, match=message):
        load_data(flows.assign(Label=label), **options)


def test_unlabelled_training_data_accepts_labelled_test_data(flows, load_data, get_row_types):
    dataset = load_data(flows.drop(columns="Label"), test=flows)
    assert (
        get_row_types(dataset)
        == ["normal"] * 300 + flows["Label"].replace("BENIGN", "normal").tolist()
    )


def test_test_data_without_the_normal_label_is_rejected(flows, load_data):
    with pytest.raises(InputError, match=r"test data .* has no normal rows"):
        load_data(flows, test=flows.replace("BENIGN", "good"))


def test_normal_and_ignore_label_take_several_patterns(flows, load_data, get_row_types):
    names = ["web [1]", "Web [2]", "mail", "Background-TCP", "Unknown", "flood"]
    flows["Label"] = np.resize(names, 300)
    dataset = load_data(flows, normal=["web [*", "mail"], ignore_label=["backg*", "Unknown", "x"])
    assert get_row_types(dataset) == ["normal", "normal", "normal", "flood"] * 50
    assert dataset.report.repairs == {"rows with an ignored label dropped": 100}
    assert dataset.report.notes[0].startswith("--ignore-label 'x' matches no label")
    assert "--ignore-label Unknown" in " ".join(load_data(flows, normal="mail").report.notes)


@pytest.mark.parametrize(
    "placeholder", ["No Label", "NeedManualLabel", "unlabeled", "---", "<none>", "Not set", None]
)
def test_placeholder_means_unlabelled(flows, load_data, placeholder):
    assert load_data(flows.assign(Label=placeholder)).types == ("normal",)
    flows.loc[:9, "Label"] = placeholder
    assert load_data(flows).report.repairs == {"rows without a label dropped": 10}


@pytest.mark.parametrize("normal", ["Normal Traffic", "-   Benign   -", "(empty)   Benign   -"])
def test_normal_label_may_have_filler_words(flows, load_data, normal):
    flows.loc[:99, "Label"] = flows["Label"].replace("BENIGN", normal)
    assert load_data(flows).types == ("normal", "DoS", "Port Scan")


def test_rare_code_0_as_normal_gets_a_warning(flows, load_data):
    flows["Label"] = flows["Label"].map({"BENIGN": 3, "DoS": 0, "Port Scan": 1})
    assert load_data(flows).report.notes[0].endswith("pass --normal 3")
    assert not load_data(flows, normal=3).report.notes


def test_test_labels_influence_nothing_that_trains(flows, load_data):
    flows["copy"] = flows["Label"].map({"BENIGN": 5, "DoS": 6, "Port Scan": 7})
    flows["attack_cat"] = flows["Label"]
    changed = flows.assign(
        Label=np.resize(["BENIGN", "Alpha"], 300),
        attack_cat=np.resize(["BENIGN", "p", "BENIGN", "q"], 300),
    )
    one, two = (load_data(flows, test=test) for test in (flows, changed))
    assert (one.schema, one.roles) == (two.schema, two.roles)
    assert one.train_classes == two.train_classes == ("normal", "DoS", "Port Scan")
    np.testing.assert_array_equal(one.train, two.train)
    np.testing.assert_array_equal(one.row_class[:300], two.row_class[:300])
    assert two.classes == (*two.train_classes, "Alpha")


@pytest.mark.parametrize("normal", ["Non-Attack", "no attack", "NotMalicious"])
def test_negated_attack_is_normal(flows, load_data, normal):
    assert load_data(flows.replace("BENIGN", normal)).fingerprint == load_data(flows).fingerprint


def test_suggested_normal_label_is_the_likeliest(flows, load_data):
    flows["Label"] = ["Attack"] * 200 + ["rat"] * 20 + ["office"] * 80
    with pytest.raises(InputError, match=r"as in --normal office$"):
        load_data(flows)
