import random

from turnstream.web.serve.colours import colours_of


def test_a_value_keeps_its_colour_whatever_its_rank():
    first = dict(zip("abc", colours_of("ranks", "abc"), strict=True))
    later = dict(zip("dcea", colours_of("ranks", "dcea"), strict=True))
    assert (later["a"], later["c"]) == (first["a"], first["c"]) and len(
        {*first.values(), *later.values()}
    ) == 5


def test_no_chart_has_a_colour_twice_however_many_values_there_are():
    chance = random.Random(1)
    for _ in range(300):
        assert len(set(colours_of("many", [str(one) for one in chance.sample(range(400), 7)]))) == 7
