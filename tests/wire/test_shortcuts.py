"""The quicker ways to pickle give what plain pickle gives."""

import collections
import copyreg
import dataclasses
import pickle
import types

import pytest

from glasspool._transport.codec import Packer, size_of
from glasspool._transport.shortcuts import LONG_TEXT, is_pickled_as_its_dict


class Plain:
    def __init__(self, **state):
        vars(self).update(state)


@dataclasses.dataclass(frozen=True)
class Frozen:
    number: int


class Restores(Plain):
    def __setstate__(self, state):
        vars(self).update(state, restored=True)


class Forgets(Plain):
    def __getstate__(self):
        return {"forgot": True}


class InheritsForgetting(Forgets):
    pass


class Slotted:
    __slots__ = ("__dict__", "slot")


class Listed(list):
    pass


class Counted(int):
    pass


class Made(Plain):
    def __getnewargs__(self):
        return (1,)


def with_attributes(obj, **attributes):
    for name, value in attributes.items():
        setattr(obj, name, value)
    return obj


def in_a_cycle():
    first = Plain()
    first.other = Plain(other=first, shared=vars(first))
    return [first, first.other, first]


VALUES = {
    "plain": [Plain(a=1), Plain(), Plain(b=[2])],
    "frozen": [Frozen(1), Frozen(2)],
    "cycle": in_a_cycle(),
    "__setstate__": [Restores(a=1), Restores(), Restores(a=2)],
    "__getstate__": [Forgets(a=1), InheritsForgetting(a=1)],
    "an instance's __getstate__": [Plain(a=1), Plain(__getstate__=dict)],
    "an instance's __reduce_ex__": [Plain(a=1), Plain(__reduce_ex__=lambda _: (int, ()))],
    "__getnewargs__": [Made(a=1)],
    "slots": [with_attributes(Slotted(), a=1), with_attributes(Slotted(), a=1, slot=2)],
    "built-in bases": [with_attributes(obj, a=1) for obj in (Listed([1]), Counted(7))],
    "built-in types": [types.SimpleNamespace(a=1), collections.OrderedDict(a=1), object()],
}


def packed(packer, value):
    """The second time, the packer knows the value's classes."""
    packer.pack(value)
    return packer.pack(value)


@pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)
def test_instances_are_pickled_to_the_same_bytes_as_by_plain_pickle(value):
    assert packed(Packer(shares_memory=False), value) == pickle.dumps(value, 5)


def test_ordinary_instances_take_the_quicker_way():
    assert is_pickled_as_its_dict(Plain(a=1))
    assert is_pickled_as_its_dict(Frozen(1))


def test_a_change_to_how_a_class_is_pickled_applies_to_the_next_value(monkeypatch):
    packer, value = Packer(shares_memory=False), [Plain(a=1), Plain(a=2)]
    packed(packer, value)
    monkeypatch.setattr(Plain, "__getstate__", lambda _: {"a": 3}, raising=False)
    assert [item.a for item in pickle.loads(packer.pack(value))] == [3, 3]
    monkeypatch.undo()
    monkeypatch.setitem(copyreg.dispatch_table, Plain, lambda item: (int, (item.a,)))
    assert pickle.loads(packer.pack(value)) == [1, 2]


@pytest.mark.parametrize(
    "piece", ["a", "é", "я", "語", "😀", "\ufeffя", "\ufffeя", "я\ud800", "я\ud83d\ude00", "я\0"]
)
def test_long_text_arrives_unchanged(piece):
    text = piece * LONG_TEXT
    assert pickle.loads(Packer(shares_memory=False).pack(text)) == text


def test_long_text_that_is_not_ascii_crosses_as_utf_16():
    assert size_of(Packer(shares_memory=True).pack("語" * LONG_TEXT)) < 2.1 * LONG_TEXT
