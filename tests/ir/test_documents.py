import json
from dataclasses import dataclass, field
from typing import Annotated

import pytest

from ttsolve.ir.documents import Decoder, FileFormat, encode, within
from ttsolve.ir.errors import InputError


@dataclass
class Part:
    size: Annotated[int, within(int, 0, 9)]
    live: range = range(0)
    rate: float | None = None


@dataclass
class Whole:
    parts: tuple[Part, ...]
    named: dict[str, bool] = field(default_factory=dict)


def test_what_is_encoded_is_read_back():
    whole = Whole((Part(1, range(2, 5), 0.5), Part(9, rate=2)), {"a": True})
    assert Decoder().read(Whole, json.loads(json.dumps(encode(whole)))) == whole


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"size": 10}, "'parts[0].size' must be a whole number from 0 to 9, not 10"),
        ({"size": True}, "'parts[0].size' must be a whole number from 0 to 9, not True"),
        ({"size": 1, "rate": "2"}, "'parts[0].rate' must be a number, not '2'"),
        ({"size": 1, "live": [1]}, "'parts[0].live' must be a list of 2, not [1]"),
        ({"sise": 1}, "unknown key 'sise' in parts[0]; it takes size, live, rate"),
        ({}, "'size' is missing from parts[0]"),
        ([0] * 10**5, "'parts[0]' must be a table of keys, not [0, 0, 0, 0, 0, 0, ...]"),
    ],
    ids=range(7),
)
def test_a_fault_is_named_by_its_path(part, message):
    with pytest.raises(InputError) as caught:
        Decoder().read(Whole, {"parts": [part]})
    assert str(caught.value) == message


def test_unknown_keys_are_ignored_only_in_lenient_classes():
    decoder = Decoder(lenient=(Whole,))
    assert decoder.read(Whole, {"parts": [], "note": 1}) == Whole(())
    with pytest.raises(InputError, match="unknown key 'note'"):
        decoder.read(Whole, {"parts": [{"size": 1, "note": 1}]})


def test_an_old_version_goes_through_each_later_migration():
    steps = (lambda old: {"n": old["n"] + 1}, lambda old: {"n": old["n"] * 10})
    counts = FileFormat("count", migrations=steps)
    assert counts.header == {"format": 3}
    assert [counts.body({"format": version, "n": 1})["n"] for version in (1, 2, 3)] == [20, 10, 1]
    for version in (0, 4, "1", None, []):
        with pytest.raises(InputError, match="is not supported; this ttsolve reads up to 3"):
            counts.body({"format": version})
