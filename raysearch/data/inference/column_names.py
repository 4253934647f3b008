"""Match column names regardless of case, separators and an exporter's version."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from raysearch.data.profiles import PROFILES, strip_punctuation
from raysearch.errors import InputError, did_you_mean

_ALIAS_GROUPS = [group.split() for profile in PROFILES for group in profile.aliases]
_SYNONYMS = {
    form: word.split()
    for profile in PROFILES
    for word, forms in (*profile.synonyms.items(), *((w, "") for w in profile.words.split()))
    for form in (word, *forms.split())
}
_MEASUREMENT_WORDS = re.compile(
    r"""^flag\ | \b(flags|syn|ack|fin|rst|psh|urg|urgent|ece|cwr|tcp|udp|icmp|ips?|http|dns|tls|ssl
    |proto|protocol|service|state|ports?|dir|direction|tos|ttl|local|login|logged|land|guessed
    |count|cnt|num|(packet|pkt|byte?|flow|fragment|error)s?|rate|ratio|len|length|size|duration
    |min|max|mean|avg|std)\b""",
    re.VERBOSE,
)


@lru_cache(maxsize=1 << 14)  # matching two wide headers normalises each name many times
def normalise_name(name: str) -> str:
    """'Dst Port', 'dst_port' and 'DstPort' all give 'dstport'."""
    return re.sub(r"[\s_\-\ufeff]+", "", name.casefold())


def split_words(name: str) -> list[str]:
    """'SrcIP' and 'src_ip' both give ['src', 'ip']."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_measurement_name(name: str) -> bool:
    """Return whether `name` has a word for a property of traffic, as 'syn_flag' has."""
    return bool(_MEASUREMENT_WORDS.search(" ".join(split_words(name))))


def generate_names(width: int) -> list[str]:
    """Return the names x0, x1, ... for `width` columns without a header."""
    return [f"x{index}" for index in range(width)]


def deduplicate(header: Iterable[str]) -> list[str]:
    """Strip the names in `header`, and rename blank and repeated ones as pandas does."""
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for index, cell in enumerate(header):
        name = stem = cell.strip() or f"Unnamed: {index}"
        while name in names:
            repeats[stem] += 1
            name = f"{stem}.{repeats[stem]}"
        names[name] = None
    return list(names)


def find_column(name: str, columns: Sequence[str]) -> str | None:
    """Return the only one of `columns` that is `name` or an alias of it, or None."""
    if name in columns:
        return name
    matches = [column for column in columns if normalise_name(column) == normalise_name(name)]
    if not matches:
        keys = _get_alias_keys(name)
        matches = [c for c in columns if keys & _get_alias_keys(c)]
        matches = [column for column in matches if not column.endswith(".1")]  # a repeated column
    return matches[0] if len(matches) == 1 else None


def require_column(name: str, columns: Sequence[str], source_name: str) -> str:
    """Return the column that matches `name`, or raise an error that suggests the closest."""
    if (column := find_column(name, columns)) is None:
        raise InputError(f"{source_name} has no column {name!r}. {did_you_mean(name, columns)}")
    return column


@lru_cache(maxsize=1 << 14)
def _get_alias_keys(name: str) -> set[str]:
    """Two names are aliases if they share a key. pandas' column 6 is an alias of 'x6'."""
    key = re.sub(r"^x(?=\d+$)", "", strip_punctuation(name))
    keys = {key, *(group[0] for group in _ALIAS_GROUPS if key in group)} - {""}
    if (words := split_words(name)) and all(word in _SYNONYMS for word in words):
        words = sorted(synonym for word in words for synonym in _SYNONYMS[word])
        if not {"source", "destination"} <= set(words):  # Their order is the direction.
            keys.add(" ".join(words))
    return keys
