from pytest import approx

from synthetic import GpuTrace, first_finding, healthy, logged, savings


def training(kernel):
    def step(trace):
        healthy(trace)
        with trace.inside("Optimizer.step#AdamW.step", "user_annotation"):
            for _ in range(10):
                trace.launch(3000, f"void at::native::multi_tensor_apply_kernel<{kernel}>")

    return GpuTrace().steps(step)


def test_foreach_kernels_can_be_fused():
    trace = training("TensorListMetadata<2>, BinaryOpListAlphaFunctor<float>")
    assert savings(trace) == {"unfused_optimizer": approx(0.4, abs=0.01)}
    assert first_finding(trace)["fix"] == "Pass fused=True to torch.optim.AdamW."


def test_a_fused_one_is_only_named():
    assert savings(training("FusedOptimizerTensorListMetadata<4>, FusedAdamMathFunctor<float>")) == {
        "slow_optimizer": None
    }


def test_a_library_s_optimizer_of_the_same_name_has_no_such_option():
    trace = training("TensorListMetadata<2>, BinaryOpListAlphaFunctor<float>")
    assert "not torch's" in first_finding(logged(trace, optimizer="AdamW"))["fix"]
    assert "Pass fused=True" in first_finding(logged(trace, optimizer="AdamW", optimizer_mode="foreach"))["fix"]
