"""Compiled code reads fields in place, so a wrong layout is a wrong number or a crash."""

import pytest

import hatch_build


@pytest.mark.parametrize(
    "head",
    ["Struct, frozen=True, cache_hash=True", "Struct, weakref=True", "Struct, dict=True", "Struct, Other"],
)
def test_the_build_refuses_a_struct_that_holds_more_than_its_fields(head):
    with pytest.raises(ValueError, match="Usage"):
        hatch_build._layouts(f"class Usage({head}):\n    tokens: int\n".encode())
