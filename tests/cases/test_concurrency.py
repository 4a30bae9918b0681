"""Any thread may call, and the process may fork, at any time."""

import functools

from tests.differential import check, grid, in_children, in_threads, same


def test_threads_share_one_function_from_its_first_call(jit):
    def f(x):
        y = x * 2 + 1
        return y - y.max(1, keepdims=True), y.sum(0)

    g = jit(f)

    def job(k):
        for i in range(6):
            x = grid(10 * k + i, (64, 513), "f4" if k == 3 else "f8")
            same(g(x), f(x))

    in_threads(*[functools.partial(job, k) for k in range(4)])


def test_threads_compile_different_functions(jit):
    def job(k):
        check(jit, lambda x: ((x + k) * (k + 2)).sum(k % 2), lambda i: (grid(i, (9, 9)),))

    in_threads(*[functools.partial(job, k) for k in range(4)])


def test_fork_after_large_calls(jit):
    def f(x):
        return (x * x + 1).sum(1)

    g = jit(f)

    def job():
        for i in range(3):
            x = grid(i, (512, 1024))  # large enough to start a thread pool
            same(g(x), f(x))

    job()
    in_children(job)
    job()


def test_fork_while_another_thread_compiles(jit):
    def work(k):
        check(jit, lambda x: (x * k - 3).max(0), lambda i: (grid(i, (k + 2, 9)),))

    def compile_several():
        for k in range(2, 8):
            work(k)

    def fork_several():
        in_children(lambda: work(11), lambda: work(11))

    work(1)
    in_threads(compile_several, fork_several)
