"""torch's operators: how they nest, and the kernels that they launch. `run` is a Recorder."""

from .recorder import A100, BF16, BOOL, FLOAT, H100, LONG, MAIN_STREAM, Tensor

NATIVE = "void at::native::"
HIDDEN = NATIVE + "(anonymous namespace)::"
CAST = "aten::to > aten::_to_copy > aten::copy_"
COPY_STREAM, NCCL_STREAM = 13, 20
FUNCTORS = {
    "add": "CUDAFunctor_add<{0}>",
    "add_": "CUDAFunctor_add<{0}>",
    "mul": "BinaryFunctor<{0}, {0}, {0}, at::native::binary_internal::MulFunctor<float> >",
    "div": "BUnaryFunctor<{0}, {0}, {0}, at::native::binary_internal::MulFunctor<float> >",
    "fill_": "FillFunctor<{0}>",
    "copy_": "direct_copy_kernel_cuda(at::TensorIteratorBase&)::{{lambda({0})#1}}",
    "gelu": "GeluCUDAKernelImpl(at::TensorIteratorBase&, at::native::GeluType)::{{lambda({0})#1}}",
    "gelu_backward": "GeluBackwardCUDAKernelImpl(at::TensorIteratorBase&, at::native::GeluType)::{{lambda({0}, {0})#1}}",
    "clamp_min_": "(anonymous namespace)::launch_clamp_scalar(at::TensorIteratorBase&, c10::Scalar)::{{lambda({0})#1}}",
    "threshold_backward": "BinaryFunctor<{0}, {0}, {0}, at::native::(anonymous namespace)::threshold_kernel_impl<{0}> >",
    "pow": "(anonymous namespace)::pow_tensor_scalar_kernel_impl<{0}, {0}>(at::TensorIteratorBase&, {0})",
}


def pointwise(run, chain, *inputs, result=None):
    name, result = chain.rpartition("aten::")[2], result or inputs[0]
    usual = name.rstrip("_") + "_kernel_cuda(at::TensorIteratorBase&)::{{lambda({0})#1}}"
    functor = FUNCTORS.get(name, usual).format(result.dtype)
    kernel = f"{NATIVE}vectorized_elementwise_kernel<4, at::native::{functor}, std::array<char*, {len(inputs) + 1}ul> >"
    run.call(chain, inputs, (kernel, run.cost(result.bytes + sum(each.bytes for each in inputs))))
    return result


def reduce(run, chain, x, functor="sum_functor"):
    kernel = (
        f"{NATIVE}reduce_kernel<512, 1, at::native::ReduceOp<{x.dtype}, at::native::{functor}<{x.dtype}, float> > >"
    )
    run.call(chain, [x], (kernel, run.cost(x.bytes, efficiency=0.8) + 2))


def cast(run, x, dtype):
    if x.dtype != dtype:
        pointwise(run, CAST, x, result=Tensor(x.dims, dtype))
        run.derive("ToCopyBackward0", lambda: pointwise(run, CAST, Tensor(x.dims, dtype), result=x))
    return Tensor(x.dims, dtype)


def narrow(run, x):
    return cast(run, x, BF16 if run.autocast else FLOAT)


def view(run, x, *dims):
    run.call("aten::view", [x, list(dims)])
    run.derive("ViewBackward0", lambda: run.call("aten::reshape > aten::view", [x, list(x.dims)]))
    return x.shaped(*dims)


def weight(run, *dims):
    def accumulate():
        run.call("aten::detach", [Tensor(dims)])
        if run.on_gradient:
            run.on_gradient(Tensor(dims))

    run.weights.append(Tensor(dims))
    if run.training:
        run.tape.append(("torch::autograd::AccumulateGrad", {}, accumulate))
    return Tensor(dims)


def activation(run, chain, x, node, backward):
    pointwise(run, chain, x)
    run.derive(node, lambda: pointwise(run, backward, x, x))
    return x


def residual(run, x, branch):
    pointwise(run, "aten::add", x, branch)
    run.derive("AddBackward0", lambda: pointwise(run, "aten::add_", x, x))
    return x


def product(run, chain, a, b, layout, bias=None):
    (*batch, rows, inner), columns = a.dims, b.dims[-1]
    kind, efficiency, result = "bf16" if a.dtype == BF16 else "tf32", 1, a.shaped(*batch, rows, columns)
    if run.gpu.api == "hip":
        name = f"Cijk_{'Alik_Bljk' if layout == 'tn' else 'Ailk_Bjlk'}_BBS_BH_Bias_HAS_SAV_UserArgs_MT256x224x64_MI16x16x1_SN_ISA942"
    elif rows % 2 or inner % 2 or columns % 2:
        name = f"void cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_128x128_{layout}_align1>"
        efficiency = 0.2 if run.gpu is H100 else 0.4
    elif run.gpu is H100:
        name = f"nvjet_tst_128x256_64x4_2x1_v_bz_coopA_{'bias_' * bool(bias)}{layout.upper()}N"
    elif kind == "tf32":
        name = f"void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_256x128_16x3_{layout}_align4>"
    else:
        name = f"ampere_bf16_s16816gemm_bf16_256x128_ldg8_{'relu_' * bool(bias)}f2f_stages_32x3_{layout}"
    time = run.cost(a.bytes + b.bytes + result.bytes, 2 * a.size * columns, kind, efficiency)
    with run.op(chain, *([bias, a, b, 1, 1] if bias else [a, b])):
        run.work(12)
        run.launch(name, time, call="ExtModuleLaunchKernel" if run.gpu.api == "hip" else "LaunchKernel")
    return result


def linear(run, x, width, biased=True):
    rows, inner = x.size // x.dims[-1], x.dims[-1]
    with run.op("aten::linear", x, Tensor((width, inner)), Tensor((width,)) if biased else None):
        matrix = narrow(run, weight(run, width, inner))
        bias = narrow(run, weight(run, width)) if biased else None
        flat = narrow(run, x).shaped(rows, inner)
        run.call("aten::t > aten::transpose > aten::as_strided", [matrix])
        y = product(run, "aten::addmm" if biased else "aten::mm", flat, flat.shaped(inner, width), "tn", bias)

        def backward():
            product(run, "aten::mm", y, matrix, "nn")
            product(run, "aten::mm", y.shaped(width, rows), flat, "nt")
            if biased:
                reduce(run, "aten::sum", y)

        run.derive("AddmmBackward0" if biased else "MmBackward0", backward)
        return view(run, y, *x.dims[:-1], width)


def batched_product(run, a, b):
    (count, rows, inner), columns = a.dims, b.dims[-1]
    with run.op("aten::matmul", a, b):
        a = narrow(run, a)
        y = product(run, "aten::bmm", a, b, "nn")

    def backward():
        product(run, "aten::bmm", a.shaped(count, inner, rows), y, "nt")
        product(run, "aten::bmm", y, b.shaped(count, columns, inner), "tn")

    run.derive("BmmBackward0", backward)
    return y


def layer_norm(run, x):
    inputs = x, [x.dims[-1]], weight(run, x.dims[-1]), weight(run, x.dims[-1]), 1e-5
    forward = f"{HIDDEN}vectorized_layer_norm_kernel<float, float>", run.cost(2 * x.bytes)
    run.call("aten::layer_norm > aten::native_layer_norm", inputs, forward)
    first = f"{HIDDEN}layer_norm_grad_input_kernel_vectorized<float, float>", run.cost(3 * x.bytes)
    second = f"{HIDDEN}GammaBetaBackwardCUDAKernel_32x32<float, float>", run.cost(2 * x.bytes)
    run.derive("NativeLayerNormBackward0", lambda: run.call("aten::native_layer_norm_backward", [x, x], first, second))
    return x


def softmax(run, x, name="softmax"):
    """Under autocast its result is fp32."""
    wide, epilogue = Tensor(x.dims), "LogSoftMax" if name == "log_softmax" else "SoftMax"
    with run.op(f"aten::{name}", x, -1):
        cast(run, x, FLOAT)
        forward = f"{HIDDEN}cunn_SoftMaxForward<4, float, float, float, {epilogue}ForwardEpilogue>"
        run.call(f"aten::_{name}", [wide, -1, False], (forward, run.cost(2 * wide.bytes)))
    kernel = (
        f"{HIDDEN}cunn_SoftMaxBackward<4, float, float, float, {epilogue}BackwardEpilogue>",
        run.cost(3 * wide.bytes),
    )
    node = name.title().replace("_", "") + "Backward0"
    run.derive(node, lambda: run.call(f"aten::_{name}_backward_data", [wide, wide], kernel))
    return wide


def fused_attention(run, q):
    """Causal, so half of the scores are computed."""
    flops, mixed = 2 * q.size * q.dims[2], q.dtype == BF16
    if run.gpu.api == "hip":
        names = "attn_fwd", "bwd_kernel_dk_dv"
    elif mixed:
        traits = f"Flash_kernel_traits<{q.dims[3]}, 128, 128, 4, cutlass::bfloat16_t>"
        names = [
            f"void pytorch_flash::flash_{part}_kernel<{traits}>" for part in ("fwd", "bwd_dq_dk_dv_loop_seqk_parallel")
        ]
    else:
        names = [
            f"fmha_cutlass{part}_f32_aligned_64x64_{tail}_sm80(PyTorchMemEffAttention::Params)"
            for part, tail in (("F", "rf"), ("B", "k64"))
        ]
    way, kind, efficiency = (
        ("flash", "bf16", 0.65 if run.gpu is A100 else 0.45) if mixed else ("efficient", "tf32", 0.3)
    )
    outer, time = f"aten::_scaled_dot_product_{way}_attention", run.cost(4 * q.bytes, flops, kind, efficiency)
    inputs = [q, q, q, 0.0, True, False] if mixed else [q, q, q, None, True, 0.0, True]
    with run.op("aten::scaled_dot_product_attention", q, q, q, None, 0.0, True), run.op(outer, *inputs):
        run.call(f"aten::_{way}_attention_forward", [], (names[0], time))

    def backward():
        with run.op(f"{outer}_backward", q, q, q, q):
            run.call(f"aten::_{way}_attention_backward", [], (names[1], 2.5 * time))

    run.derive(f"ScaledDotProduct{way.title()}AttentionBackward0", backward)


def cross_entropy(run, logits):
    def backward():
        with run.op("aten::nll_loss_backward", wide):
            pointwise(run, "aten::zero_ > aten::fill_", result=wide)
            run.launch(f"{HIDDEN}nll_loss_backward_reduce_cuda_kernel_2d<float, long>", 14)

    with run.op("aten::cross_entropy_loss", logits, Tensor(logits.dims[:1], LONG)):
        wide = softmax(run, logits, "log_softmax")
        kernel = f"{HIDDEN}nll_loss_forward_reduce_cuda_kernel_2d<float, float, long>", 18
        run.call("aten::nll_loss_nd > aten::nll_loss > aten::nll_loss_forward", [wide], kernel)
    run.derive("NllLossBackward0", backward)


def mean(run, x):
    reduce(run, "aten::mean", x, "MeanOps")
    run.derive("MeanBackward0", lambda: pointwise(run, "aten::div", result=x))


def upload(run, x, pinned=True, stream=MAIN_STREAM):
    name, rate = f"Memcpy HtoD ({'Pinned' if pinned else 'Pageable'} -> Device)", 24e3 if pinned else 9.5e3
    with run.op(CAST, x):
        run.launch(name, 2 + x.bytes / rate, stream, "MemcpyAsync", "gpu_memcpy", waits=not pinned, bytes=x.bytes)
        if not pinned:
            run.runtime("StreamSynchronize", 4, waits=True)
    return x


def wait_for(run, stream, waiter=MAIN_STREAM):
    run.runtime("EventRecord")
    run.runtime("StreamWaitEvent")
    run.free_at[waiter] = max(run.free_at[waiter], run.free_at[stream])


def read_back(run):
    run.launch("Memcpy DtoH (Device -> Pinned)", 2.3, call="MemcpyAsync", category="gpu_memcpy", bytes=4)
    run.runtime("StreamSynchronize", 5, waits=True)


def item(run):
    with run.op("aten::item > aten::_local_scalar_dense", Tensor(())):
        read_back(run)


def select_positive(run, x):
    """`x[x > 0]`. The host must learn the result's size, in both passes."""

    def index(chain, kernel):
        with run.op(chain, x):
            with run.op("aten::nonzero", Tensor(x.dims, BOOL)):
                run.launch("void at_cuda_detail::cub::DeviceReduceSingleTileKernel<int, NonZeroOp<bool> >", 3)
                read_back(run)
                run.launch("void at_cuda_detail::cub::DeviceSelectSweepKernel<long, NonZeroOp<bool> >", 4)
            run.launch(f"{NATIVE}index_elementwise_kernel<128, 4, at::native::{kernel}<OpaqueType<2> > >", 4)

    pointwise(run, "aten::gt", x)
    index("aten::index", "index_kernel_impl")
    run.derive("IndexBackward0", lambda: index("aten::_index_put_impl_", "index_put_kernel_impl"))


def over_weights(run, name, functor, passes):
    """A multi-tensor operator. A launch takes up to 320 chunks of 65,536 numbers."""
    size = sum(each.size for each in run.weights)
    launches = 1 + size // (320 * 65536)
    with run.op(f"aten::{name}"):
        run.work(0.8 * len(run.weights))
        for _ in range(launches):
            kernel = f"{HIDDEN}multi_tensor_apply_kernel<TensorListMetadata<{min(passes, 4)}>, {functor}<float> >"
            run.launch(kernel, run.cost(4 * passes * size / launches))
