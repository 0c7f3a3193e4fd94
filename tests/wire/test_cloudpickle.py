"""The parts of cloudpickle that glasspool uses and that cloudpickle does not document."""

import enum
import io

import cloudpickle


def test_dynamic_class_reduce_gives_a_maker_with_the_class_body_and_then_the_members():
    class Local:
        limit = 3

    make, args, (members, _), *_ = cloudpickle.cloudpickle._dynamic_class_reduce(Local)
    assert args[3] == {"__module__": __name__}
    assert members["limit"] == 3
    assert make(*args).__name__ == "Local"


def test_dynamic_class_reduce_gives_an_enums_values_as_the_fourth_argument():
    _, args, *_ = cloudpickle.cloudpickle._dynamic_class_reduce(enum.Enum("Colour", {"RED": 1}))
    assert args[3] == {"RED": 1}


def test_a_pickler_has_its_own_reducers_first_in_dispatch_table_and_has_globals_ref():
    pickler = cloudpickle.Pickler(io.BytesIO())
    assert {property, classmethod, memoryview} <= pickler.dispatch_table.maps[0].keys()
    assert pickler.globals_ref == {}
