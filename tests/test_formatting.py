from raysearch.formatting import format_duration, format_ranges


def test_consecutive_numbers_are_formatted_as_ranges():
    assert format_ranges([1, 2, 3, 7, 9, 10]) == "1-3, 7, 9-10"


def test_durations_are_rounded_to_two_units():
    assert [format_duration(s) for s in (59.4, 59.6, 3725)] == ["59 s", "1 min 0 s", "1 h 2 min"]
