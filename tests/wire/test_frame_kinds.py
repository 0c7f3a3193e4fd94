"""The numbers that tell frames apart."""

from glasspool._transport import wire


def test_no_two_kinds_of_frame_share_a_number():
    # Of the public integers, only kinds fit the header's byte.
    numbers = {name: value for name, value in vars(wire).items() if type(value) is int}
    kinds = {name: value for name, value in numbers.items() if name[0] != "_" and value < 256}
    assert {"CONFIG", "CANCEL", "READY"} <= kinds.keys()
    values = list(kinds.values())
    assert not {name for name, value in kinds.items() if values.count(value) > 1}
