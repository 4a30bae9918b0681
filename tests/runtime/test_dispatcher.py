import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fuse.ir.call import Apply, Equals, HasType, Held, Refusal
from fuse.runtime.dispatcher import MAX_VARIANTS, MISSED, Dispatcher
from fuse.runtime.variant import Variant
from tests.runtime.handmade import LINE, Recorder, X, Y, in_new_process, packed, scale_variant, variant


def answering(value):
    return variant([Equals(X, value)], Held(value))


def test_by_default_a_miss_calls_the_function():
    function = Dispatcher(lambda *args, **kwargs: (args, kwargs))
    assert function(1, 2, self=3, k=4) == ((1, 2), {"self": 3, "k": 4})
    assert (function(), function.counted_calls, function.last_variant) == (((), {}), 2, None)


def test_a_variant_serves_one_form_of_call():
    function = Recorder(variant([], packed(X, Y)), 1, ("scale",))
    assert function(1, scale=2) == function(1, **{"".join(["sca", "le"]): 2}) == (1, 2)
    for args, kwargs in [((1, 2), {}), ((1,), {}), ((1,), {"shift": 2}), ((), {"x": 1, "scale": 2})]:
        assert function(*args, **kwargs) is MISSED


def test_the_oldest_variant_that_applies_answers():
    special, general = answering(1), variant([HasType(X, int)], Held("any"))
    function = Recorder(special, 1)
    function.add_variant(general, 1, ())
    assert [(function(x), function.last_variant) for x in (1, 2, "")] == [
        (1, special),
        ("any", general),
        (MISSED, None),
    ]


def test_a_refusal_calls_the_function_with_no_frame_between():
    def plain(x, k=0):
        return x, k, sys._getframe(1).f_code.co_name

    function, refusal = Dispatcher(plain), Variant(Refusal((HasType(X, str),), "text", LINE))
    function.add_variant(refusal, 1, ())
    function.add_variant(refusal, 1, ("k",))
    function(0)
    here = sys._getframe().f_code.co_name
    assert (function("a"), function("a", k=2), function.last_variant) == (("a", 0, here), ("a", 2, here), refusal)


def test_run_tries_one_variant_and_counts_its_kernels():
    function, chosen = Recorder(), scale_variant()
    assert function.run_variant(chosen, (np.ones(2),), {"factor": 3.0}).tolist() == [3, 3]
    assert function.run_variant(chosen, (np.ones(2), 3), {}) is MISSED
    assert (function.counted_calls, function.kernel_calls, function.last_variant) == (0, 1, chosen)


@pytest.mark.parametrize("mode", ["ignore", "warn", "raise", "call", "print", "log"])
def test_an_errstate_that_acts_abandons_the_call(mode):
    function = Recorder(answering(1), 1)
    with np.errstate(over=mode):
        assert function(1) == function(1) == (1 if mode in ("ignore", "warn") else ("abandoned", None))
        with ThreadPoolExecutor(1) as other_thread:
            assert other_thread.submit(function, 1).result() == 1
    assert function(1) == 1


def test_the_least_recently_used_variant_is_evicted():
    function = Recorder()
    for k in range(MAX_VARIANTS + 1):
        function.add_variant(answering(k), 1, ())
        function(k), function(0)
    assert [k for k in range(MAX_VARIANTS + 1) if function(k) is MISSED] == [1]


def test_a_variant_may_be_evicted_while_it_runs():
    def evict():
        for k in range(MAX_VARIANTS):
            function(k)
            function.add_variant(answering(k), 1, ())
        gc.collect()

    function = Recorder(variant([Equals(Apply(evict, ()), None)], packed(Held([1]), Held([2]))), 0)
    assert function() == ([1], [2])
    assert function() is MISSED


def test_threads_call_while_variants_come_and_go():
    function, x = Recorder(), np.arange(50_000.0)

    def work(factor):
        for k in range(100):
            function.add_variant(scale_variant(k // 40, work=10**5), 2, ())
            addends = function(x, float(factor)) - x * factor
            assert addends.min() == addends.max() in (0, 1, 2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert function.counted_calls == function.kernel_calls == 400


def test_a_dispatcher_in_a_cycle_is_collected():
    function = Recorder()
    function.add_variant(variant([], Held(function)), 0, ())
    function.itself = function()
    references = [weakref.ref(function), weakref.ref(function.last_variant)]
    del function
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_making_a_dispatcher_does_not_import_llvm():
    assert in_new_process("Dispatcher(len); print('llvmlite' in sys.modules)") == "False"
