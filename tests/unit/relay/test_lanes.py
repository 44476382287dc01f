import asyncio

from hypothesis import given
from hypothesis import strategies as st

from turnstream.relay.lanes import Lanes


@given(st.lists(st.sampled_from("abcd")), st.randoms(use_true_random=False))
def test_the_oldest_call_of_a_free_trace_goes_next_but_no_trace_twice_while_another_waits(traces, random):
    lanes, unfinished, under_way = Lanes(), list(enumerate(traces)), []
    last = None
    for item in unfinished:
        lanes.add(item[1], item)
    while unfinished:
        free = [item for item in unfinished if item[1] not in {trace for _, trace in under_way}]
        if free and (not under_way or random.random() < 0.5):
            assert asyncio.run(lanes.ready()) == len({trace for _, trace in free})
            under_way.append(lanes.take())
            assert under_way[-1] == next((item for item in free if item[1] != last), free[0])
            last = under_way[-1][1]
            continue
        item = under_way.pop(random.randrange(len(under_way)))
        if random.random() < 0.8:
            lanes.finish(item[1])
            unfinished.remove(item)
        else:
            lanes.offer(item[1])
        assert lanes.size == len(unfinished)
