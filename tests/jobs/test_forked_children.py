"""A child that is forked after a window ends as it would alone."""

import subprocess

import pytest

pytestmark = pytest.mark.slow

# A global stream of C++, and a handler of C's: each writes only at exit.
LIBRARY = """
#include <cstdlib>
#include <fstream>
#include <iostream>
static std::ofstream results;
static const char *who = "parent";
extern "C" void begin() {
    std::ios::sync_with_stdio(false);
    results.open("results");
    atexit([] { std::cout << "handler of the " << who << "\\n"; });
}
extern "C" void work() { who = "child"; results << "row\\n"; }
"""


def test_its_exit_handlers_write_their_output(profiled, script, tmp_path):
    compile_it = ["c++", "-Wall", "-Werror", "-shared", "-fPIC", "-x", "c++", "-o", tmp_path / "native.so", "-"]
    subprocess.run(compile_it, input=LIBRARY, text=True, check=True)
    body = """
        import ctypes
        native = ctypes.CDLL("./native.so")
        native.begin()
        optimizer = train(5)
        if not (child := os.fork()):
            native.work()
            sys.exit(5)
        print(os.waitpid(child, 0)[1] >> 8, open("results").read().strip(), flush=True)
        train(4, optimizer)
        """
    outcome = profiled(script(body), "skip=2,steps=2,repeat=2", compare=False, timeout=120)
    said = [line for line in outcome.done.stdout.splitlines() if not line[-1].isdigit()]
    assert said == ["handler of the child", "5 row", "handler of the parent"] and len(outcome.traces) == 2


def test_the_workers_of_a_server_that_warmed_up_count_their_calls(profiled, script):
    outcome = profiled(
        script("""
        def serve(calls):
            with torch.no_grad():
                for _ in range(calls):
                    model(torch.ones(2, 4))
                    time.sleep(0.002)
        serve(20)
        if not (worker := os.fork()):
            sys.exit(serve(60))
        print(os.waitpid(worker, 0)[1])
        """)
    )
    assert sorted(rank["steps"] for rank in outcome.status["ranks"]) == [20, 60]
