"""Interpret label values: normal traffic, an attack type, a placeholder, or an ignored label."""

import re
from collections.abc import Iterable, Mapping

from raysearch.data.formats.cell_parsing import Categories, normalise_cell
from raysearch.data.inference.column_names import split_words
from raysearch.data.schema import Labelling

NORMAL, ATTACK, UNLABELLED, IGNORED = "normal", "attack", "", "\0ignored"

NORMAL_WORDS = {"normal", "benign", "benigntraffic", "normaltraffic", "legitimate", "legit"}
_FILLER_WORDS = {"traffic", "flow", "flows", "activity", "behavior", "behaviour", "connection"}
_ATTACK_VALUES = {"1", "true", "yes", "attack", "attacks", "anomaly", "abnormal", "malicious"}
_ATTACK_WORDS = re.compile(
    r"attack|malicious|malware|anomal|abnormal|mirai|gafgyt|botnet|flood|exploit|intrusion"
    r"|brute ?force|backdoor|ransomware|\bd?dos\b|scan\b"
)
_NEGATED_ATTACK = re.compile(r"no[nt]?(attacks?|malicious|anomaly|anomalous|intrusion)")
_PLACEHOLDER = re.compile(
    r"nolabel|needs?(manual)?label|(un|not)(labell?ed|classified|defined|assigned|set)"
    r"|none|na|pending|tbd|todo|"
)
TRUE_LABELS = ("1", "true", "yes")
_CAPTURE_NUMBER = r"[\s_.-]+\d+$"


def label_key(label: str) -> str:
    """Return the form in which labels are compared. KDD'99 ends its labels with a dot."""
    return normalise_cell(label).removesuffix(".").casefold()


def clean_label(label: str) -> str:
    """Remove the missing values around IoT-23's labels: '(empty) Benign -' gives 'Benign'."""
    return re.sub(r"^(-|\(empty\)) | -$", "", normalise_cell(label))


def is_normal_word(label: str) -> bool:
    words = [word for word in split_words(clean_label(label)) if word not in _FILLER_WORDS]
    return bool(words and (set(words) <= NORMAL_WORDS or _NEGATED_ATTACK.fullmatch("".join(words))))


def is_inverted(column: str | None) -> bool:
    """Return whether 1 means normal in the label `column`, as in 'is_benign'."""
    return is_normal_word(re.sub(r"\b(is|label|flag)\b", "", " ".join(split_words(column or ""))))


def get_normal_patterns(labelling: Labelling, column: str | None) -> tuple[str, ...]:
    """Return the normal labels of another label `column`, in which 1 may mean the opposite."""
    if labelling.literal or is_inverted(column) == is_inverted(labelling.column):
        return labelling.normal
    return TRUE_LABELS if is_inverted(column) else ("0",)


def has_normal_word(labels: Iterable[str]) -> bool:
    return any(map(is_normal_word, labels))


def is_standard_normal(label: str) -> bool:
    return label_key(label) in ("0", "false", "no") or is_normal_word(label)


def is_attack(label: str) -> bool:
    """Return whether a result of `classify_label` is an attack type."""
    return label not in (NORMAL, UNLABELLED, IGNORED)


def is_placeholder(label: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch("".join(split_words(label))))


def suggests_attack(name: str) -> bool:
    words = [*split_words(name), *re.findall(r"[a-z]+", name.lower())]  # 'DoS' is one word.
    return bool(_ATTACK_WORDS.search(" ".join(words)))


def to_patterns(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(label_key(clean_label(label)) for label in labels)


def matches_label(label: str, patterns: Iterable[str]) -> bool:
    """Return whether `label` matches one of `patterns`, in which * stands for any text."""
    key = label_key(clean_label(label))
    return any(re.fullmatch(re.escape(pattern).replace(r"\*", ".*"), key) for pattern in patterns)


def classify_label(label: str, labelling: Labelling) -> str:
    """Return `NORMAL`, `UNLABELLED`, `IGNORED` or the attack type."""
    if labelling.literal:
        return NORMAL if label_key(label) in labelling.normal else _get_attack_name(label)
    if matches_label(label, labelling.ignored):
        return IGNORED
    # If only standard normal labels were used, another file may use any of them.
    is_standard = is_standard_normal(label) and all(map(is_standard_normal, labelling.normal))
    if is_standard or matches_label(label, labelling.normal):
        return NORMAL
    return UNLABELLED if is_placeholder(label) else _get_attack_name(clean_label(label))


def classify_column(column: Categories, labelling: Labelling) -> Categories:
    return column.rename(classify_label(label, labelling) for label in column.vocabulary)


def get_row_labels(labelling: Labelling, columns: Mapping[str, Categories]) -> Categories:
    """Classify the label column. An attack takes its name from the type column, if there is one."""
    labels = classify_column(columns[labelling.column or ""], labelling)
    if labelling.type_column is None:
        return labels
    column = columns[labelling.type_column]
    types = column.rename(_classify_type(name, labelling) for name in column.vocabulary)
    use_type = (labels.mask_values(is_attack) & ~types.equals(UNLABELLED)) | types.equals(IGNORED)
    return labels.replace_rows(use_type, types)


def get_file_label(name: str, labelling: Labelling) -> str:
    """Return the label of a file's rows: 'normal' for 'benign_2', 'udp_flood' for 'udp_flood_2'."""
    words, attack_name = set(split_words(name)), re.sub(_CAPTURE_NUMBER, "", name)
    if any(matches_label(text, labelling.ignored) for text in (name, attack_name)):
        return IGNORED
    if labelling.normal and not labelling.column:
        is_normal = any(matches_label(text, labelling.normal) for text in (name, *words))
    else:
        is_normal = bool(words & NORMAL_WORDS) and not words & {"non", "not"}
    return NORMAL if is_normal else _get_attack_name(attack_name)


def merge_case_variants(labels: Categories, known: Iterable[str]) -> Categories:
    """Merge labels that differ only in case, under the form in `known` or else the first."""
    canonical = {label_key(name): name for name in known}
    return labels.rename(canonical.setdefault(label_key(name), name) for name in labels.vocabulary)


def _classify_type(name: str, labelling: Labelling) -> str:
    if matches_label(name, labelling.ignored):
        return IGNORED
    return UNLABELLED if is_placeholder(name) and not labelling.literal else _get_attack_name(name)


def _get_attack_name(label: str) -> str:
    return ATTACK if label_key(label) in _ATTACK_VALUES | {NORMAL} else label.removesuffix(".")
