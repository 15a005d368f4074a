"""What a window must not do to a job on CUDA. The simulation counts what the job's process asks of its driver."""

import pytest

from gpu.jobs import run

pytestmark = pytest.mark.slow


def test_no_window_starts_the_driver_before_the_job_has_chosen_its_gpu(simulated_gpu, monkeypatch):
    monkeypatch.setenv("CLOCKWORK_LOG", "1")
    body = """
        with torch.no_grad():
            on_host = torch.nn.Linear(4, 4)
            for _ in range(12):
                on_host(torch.ones(4))
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        train(10)
        """
    done, status = run(simulated_gpu, body)
    assert next(line for line in done.stderr.splitlines() if "driver started" in line).endswith("visible=0")
    assert status["ranks"][0]["windows"] == ["steps5-9"]


def test_a_job_that_trains_on_the_host_has_started_the_driver_itself_and_gets_its_window(simulated_gpu):
    assert run(simulated_gpu, "train(10, 'cpu')")[1]["ranks"][0]["windows"] == ["steps5-9"]


def test_a_window_that_closes_in_mid_step_neither_waits_nor_tears_down_until_a_step_ends(simulated_gpu):
    body = """
        train(6)
        torch.cuda._sleep(3_000_000_000)
        before = driver.clockwork_synchronisations()
        while torch.autograd._profiler_enabled():  # Until the window's time runs out.
            time.sleep(0.01)
        print(driver.clockwork_synchronisations() - before, driver.clockwork_teardowns())
        train(20)
        print(driver.clockwork_teardowns(), os.environ.get("TEARDOWN_CUPTI"))
        """
    done, _ = run(simulated_gpu, body, "skip=4,seconds=1")
    assert done.stdout.split() == ["0", "0", "1", "None"]


def test_cupti_is_torn_down_after_the_last_of_close_captures_and_before_the_script_s_own(simulated_gpu):
    body = """
        for steps in (9, 3):  # To the end of the window, and of the step that is recorded for its shapes.
            train(steps)
            print(driver.clockwork_teardowns())
        with torch.profiler.profile(activities=list(torch.profiler.supported_activities())) as own:
            train(1)
        print(any("gemm" in each.name or "nvjet" in each.name for each in own.events()))
        """
    assert run(simulated_gpu, body, "skip=4")[0].stdout.split() == ["0", "1", "True"]


def test_on_cuda_11_no_first_window_opens_after_a_graph_s_capture(simulated_gpu):
    body = """
        torch.version.cuda, rows = "11.8", torch.ones(8, device="cuda")
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            rows + 1
        train(10)
        """
    (rank,) = run(simulated_gpu, body)[1]["ranks"]
    assert (rank["state"], rank["steps"]) == ("missing", 10) and "CUDA 11" in rank["reason"]


@pytest.mark.parametrize("kind", ["torch.cuda.CUDAGraph", "torch._C._CUDAGraph"], ids=["torch's", "another library's"])
def test_cupti_is_never_torn_down_under_a_graph(simulated_gpu, kind):
    """On an H100 with CUDA 13, the next replay failed with "unspecified launch failure"."""
    body = f"""
        graph, rows = {kind}(), torch.ones(8, device="cuda")
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin(torch.cuda.graph_pool_handle(), "global")
            rows + 1
            graph.capture_end()
        for _ in range(20):
            graph.replay()
            train(1)
        print(driver.clockwork_teardowns())
        """
    done, status = run(simulated_gpu, body, "skip=4")
    assert (done.stdout.split(), status["ranks"][0]["windows"]) == (["0"], ["steps5-9"])


@pytest.mark.quiet
@pytest.mark.parametrize(("cycles", "are_kept"), [(0, False), (30_000_000, True)], ids=["host-bound", "device-bound"])
def test_allocations_keep_their_stacks_only_where_the_device_hides_the_cost(simulated_gpu, cycles, are_kept):
    body = f"""
        rows = torch.ones(8, device="cuda")
        train(1)
        until = time.monotonic() + 2.5
        while time.monotonic() < until:
            torch.cuda._sleep({cycles})
            [rows + 1 for _ in range(500)]
            train(1)
        kept = torch.ones(1 << 24, device="cuda")
        (segment,) = [each for each in torch.cuda.memory_snapshot() if each["address"] == kept.data_ptr()]
        print(bool(segment["blocks"][0].get("frames")))
        """
    assert run(simulated_gpu, body)[0].stdout.split() == [str(are_kept)]
