"""Threads, forks and signals. The mock's kernel waits on a pipe, so nothing here is timed."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def waiting(mock, code):
    return textwrap.dedent(f"""
        import os, signal, threading, nn_host
        backend = nn_host.open({str(mock)!r})
        started, start = os.pipe()
        finished, finish = os.pipe()
        pipes = backend.asarray([start, finished], "i32")
    """) + textwrap.dedent(code)


def test_python_runs_while_a_kernel_does(python, mock):
    code = """
        def let_it_finish():
            os.read(started, 1)
            os.write(finish, b".")
        threading.Thread(target=let_it_finish).start()
        print(-pipes)
    """
    assert python(waiting(mock, code)) == "[1, 1]\n"


def test_ctrl_c_acts_when_the_call_returns(python, mock):
    code = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt():
            os.read(started, 1)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            os.write(finish, b".")
        threading.Thread(target=interrupt).start()
        try:
            -pipes
            while True:
                pipes.tolist()
        except KeyboardInterrupt:
            print(backend.asarray([7]))
    """
    assert python(waiting(mock, code)) == "[7]\n"


def test_a_fork_waits_for_the_call_of_another_thread(python, mock):
    code = """
        threading.Thread(target=pipes.neg).start()
        os.read(started, 1)
        threading.Timer(0.2, os.write, (finish, b".")).start()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(backend.asarray([7]).item())
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(waiting(mock, code)) == "7\n"


def test_the_process_can_end_during_a_call(python, mock):
    code = """
        threading.Thread(target=pipes.neg, daemon=True).start()
        os.read(started, 1)
        print("done")
    """
    assert python(waiting(mock, code)) == "done\n"


def test_the_process_can_end_between_the_calls_of_other_threads(python):
    code = """
        import threading, nn_host
        x, has_begun = nn_host.open("cpu").ones(9), threading.Event()
        def work():
            while (x + 1).tolist():
                has_begun.set()
        threading.Thread(target=work, daemon=True).start()
        print(has_begun.wait())
    """
    assert python(code) == "True\n"


def test_other_hooks_of_a_fork_can_compute(python):
    code = """
        import os
        hook = lambda: print(x.sum().item(), flush=True)
        os.register_at_fork(before=hook, after_in_child=hook)
        import nn_host
        x = nn_host.open("cpu").ones(3)
        os.wait() if os.fork() else os._exit(0)
    """
    assert python(code) == "3.0\n3.0\n"


def test_forked_workers_compute_on_the_parents_cpu(python):
    code = """
        import multiprocessing, nn_host
        x = nn_host.open("cpu", threads=2).ones((256, 256))
        def work(n):
            return (x @ x * n).mean().item()
        first = work(1)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(first, pool.map(work, [2, 3]), work(4))
    """
    assert python(code) == "256.0 [512.0, 768.0] 1024.0\n"


def test_a_forked_child_is_told_that_the_gpu_is_the_parents(python, gpu):
    code = f"""
        import os, nn_host
        x = nn_host.open({gpu.name!r}).ones(2)
        if os.fork() == 0:
            try:
                x.tolist()
            except nn_host.DeviceLostError as error:
                print("forked" in str(error), flush=True)
            os._exit(0)
        os.wait()
        print(x)
    """
    assert python(code) == "True\n[1.0, 1.0]\n"


def test_threads_share_a_backend_and_numpys_memory(backend):
    total = backend.zeros(8)

    def work(_):
        for _ in range(200):
            total.add(backend.asarray(np.ones(8, "f")), out=total)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert total.tolist() == [800] * 8
