"""Networks and the parts of a training loop, made of the operators."""

from . import operators as ops
from .recorder import BF16, FLOAT, LONG, MAIN_STREAM, Tensor

FOREACH_ADAMW = (
    ("mul_", "BinaryOpScalarFunctor", 2),
    ("lerp_", "TernaryOpScalarFunctor", 3),
    ("mul_", "BinaryOpScalarFunctor", 2),
    ("addcmul_", "PointwiseOpScalarFunctor", 3),
    ("sqrt", "UnaryOpFunctor", 2),
    ("div_", "BinaryOpScalarListFunctor", 2),
    ("add_", "BinaryOpScalarFunctor", 2),
    ("addcdiv_", "PointwiseOpScalarListFunctor", 4),
)


def attention_by_hand(run, q):
    batch, heads, length, width = q.dims
    flat = q.shaped(batch * heads, length, width)
    scores = ops.batched_product(run, flat, q.shaped(batch * heads, width, length))
    for chain, node in (
        ("aten::div", "DivBackward0"),
        ("aten::masked_fill > aten::masked_fill_", "MaskedFillBackward0"),
    ):
        ops.pointwise(run, chain, scores)
        run.derive(node, lambda chain=chain: ops.pointwise(run, chain, scores))
    ops.batched_product(run, ops.softmax(run, scores), flat)


def gpt(run, batch, length=1024, width=1024, depth=6, words=8192, attend=ops.fused_attention):
    tokens, x = ops.upload(run, Tensor((batch, length), LONG)), Tensor((batch, length, width))
    gather = f"{ops.HIDDEN}indexSelectLargeIndex<float, long, unsigned int, 2, 2, -2, true>", run.cost(2 * x.bytes)
    run.call("aten::embedding > aten::index_select", [ops.weight(run, words, width), tokens], gather)
    scatter = f"{ops.HIDDEN}compute_grad_weight<float, long>", run.cost(3 * x.bytes + 4 * words * width)
    chain = "aten::embedding_backward > aten::embedding_dense_backward"
    run.derive("EmbeddingBackward0", lambda: run.call(chain, [x, tokens], scatter))
    for _ in range(depth):
        qkv = ops.linear(run, ops.layer_norm(run, x), 3 * width)
        run.derive("UnbindBackward0", lambda qkv=qkv: ops.pointwise(run, "aten::clone > aten::copy_", qkv))
        attend(run, ops.view(run, qkv, batch, width // 64, length, 64))
        ops.residual(run, x, ops.linear(run, ops.view(run, qkv, *x.dims), width))
        hidden = ops.linear(run, ops.layer_norm(run, x), 4 * width)
        ops.activation(run, "aten::gelu", hidden, "GeluBackward0", "aten::gelu_backward")
        ops.residual(run, x, ops.linear(run, hidden, width))
    ops.cross_entropy(run, ops.view(run, ops.linear(run, x, words, biased=False), batch * length, words))


def _cudnn(run, direction, x, filters, y):
    kind, types, scalar = (
        ("bf16", "bf16bf16_bf16f32", "__nv_bfloat16") if x.dtype == BF16 else ("tf32", "tf32f32_tf32f32", FLOAT)
    )
    time = run.cost(x.bytes + filters.bytes + y.bytes, 2 * y.size * filters.size // filters.dims[0], kind, 0.8)

    def convolve(tile, slowdown=1):
        name = f"sm{run.gpu.capability[0]}0_xmma_{direction}_implicit_gemm_{types}_f32_nhwckrsc_nhwc_tilesize{tile}_execute_kernel__5x_cudnn"
        run.launch(name, time * slowdown, call="LaunchKernelExC")

    def convert(way, tensor):
        if not run.channels_last:
            name = f"void cudnn::engines_precompiled::{way}Kernel<{scalar}, {scalar}, float, false, true>"
            run.launch(name, run.cost(2 * tensor.bytes, efficiency=0.85))

    if run.benchmark:  # A new shape: each plan is built, run and timed.
        run.runtime("MemGetInfo", 60)
        run.runtime("Malloc", 700)
        for tile in ("64x32x64", "64x64x64", "128x64x32", "128x128x32", "128x256x32", "256x64x32", "256x128x32"):
            run.work(450)
            run.runtime("EventRecord")
            convolve(tile, run.random.uniform(1, 2.5))
            run.runtime("EventRecord")
            run.runtime("EventSynchronize", 4, waits=True)
            run.runtime("EventElapsedTime")
        run.runtime("Free", 500, waits=True)
    *read, written = {"fprop": (x, filters, y), "dgrad": (y, filters, x), "wgrad": (x, y, filters)}[direction]
    run.work(22)
    for tensor in read:
        convert("nchwToNhwc", tensor)
    convolve("128x128x32")
    convert("nhwcToNchw", written)


def convolution(run, x, channels, size, stride=1):
    batch, inner, height, width = x.dims
    geometry = [stride] * 2, [size // 2] * 2, [1, 1]
    with run.op("aten::conv2d", x, Tensor((channels, inner, size, size)), None, *geometry, 1):
        filters, x = ops.narrow(run, ops.weight(run, channels, inner, size, size)), ops.narrow(run, x)
        y = x.shaped(batch, channels, height // stride, width // stride)
        with (
            run.op("aten::convolution > aten::_convolution", x, filters, None, *geometry, False, [0, 0], 1),
            run.op(
                "aten::cudnn_convolution", x, filters, geometry[1], geometry[0], [1, 1], 1, run.benchmark, False, True
            ),
        ):
            _cudnn(run, "fprop", x, filters, y)

    def backward():
        with run.op(
            "aten::convolution_backward", y, x, filters, [0], *geometry, False, [0, 0], 1, [inner > 3, True, False]
        ):
            for direction in ("dgrad", "wgrad") if inner > 3 else ("wgrad",):
                _cudnn(run, direction, x, filters, y)

    run.derive("ConvolutionBackward0", backward)
    return y


def batch_norm(run, x):
    def kernel(name, passes):
        layout = "_channels_last" * run.channels_last
        return f"{ops.NATIVE}batch_norm_{name}{layout}_kernel<{x.dtype}, float, 4>", run.cost(passes * x.bytes)

    inputs = x, ops.weight(run, x.dims[1]), ops.weight(run, x.dims[1])
    chain = "aten::batch_norm > aten::_batch_norm_impl_index > aten::native_batch_norm"
    run.call(chain, inputs, kernel("collect_statistics", 1), kernel("transform_input", 2))
    kernels = kernel("backward_reduce", 2), kernel("backward_elemt", 3)
    run.derive("NativeBatchNormBackward0", lambda: run.call("aten::native_batch_norm_backward", [x, x], *kernels))
    return x


def relu(run, x):
    return ops.activation(run, "aten::relu_ > aten::clamp_min_", x, "ReluBackward0", "aten::threshold_backward")


def resnet(run, images, widths=(64, 128, 256, 512), bottleneck=False):
    def unit(x, channels, size, stride=1):
        return relu(run, batch_norm(run, convolution(run, x, channels, size, stride)))

    x = unit(images, widths[0], 7, 4)
    for stage, width in enumerate(widths):
        for stride in (2 if stage else 1, 1):
            if bottleneck:
                x = unit(unit(unit(x, width, 1), width, 3, stride), 4 * width, 1)
            else:
                x = unit(unit(x, width, 3, stride), width, 3)
            ops.residual(run, x, x)
    ops.mean(run, x)
    ops.cross_entropy(run, ops.linear(run, x.shaped(*x.dims[:2]), 1000))


def perceptron(run, x, depth=4):
    for _ in range(depth):
        x = relu(run, ops.linear(run, x, x.dims[-1]))
    return x


def gated(run, x):
    """RMSNorm, a linear layer and GELU, with the first and last written out."""

    def chain(*steps):
        for name, operands in steps:
            ops.pointwise(run, f"aten::{name}", *[x] * operands)
            backward = {"add": [], "mul": ["mul"] * operands, "pow": ["pow", "mul", "mul"], "tanh": ["tanh_backward"]}
            run.derive(
                f"{name.title()}Backward0",
                lambda names=backward[name]: [ops.pointwise(run, f"aten::{each}", x, x) for each in names],
            )

    chain(("pow", 1))
    ops.mean(run, x)
    ops.pointwise(run, "aten::rsqrt", x.shaped(x.dims[0], 1))
    chain(("mul", 1), ("mul", 1))
    ops.linear(run, x, x.dims[-1])
    chain(("pow", 1), ("mul", 1), ("add", 2), ("mul", 1), ("tanh", 1), ("add", 1), ("mul", 1), ("mul", 2), ("add", 2))


def compiled_gated(run, x, depth):
    """Inductor leaves the matrix products, and one kernel on each side of them."""
    half, matrix = Tensor(x.dims, BF16), Tensor((x.dims[1], x.dims[1]), BF16)

    def triton(name, moved):
        run.call(name, [], (name, run.cost(moved)))

    def backward():
        for _ in range(depth):
            triton("triton_poi_fused_add_mul_pow_tanh_tanh_backward_2", x.bytes + 2 * half.bytes)
            ops.product(run, "aten::mm", half, matrix, "nn")
            ops.product(run, "aten::mm", half.shaped(*x.dims[::-1]), half, "nt")
            triton("triton_red_fused__to_copy_add_div_mul_pow_sum_3", 3 * x.bytes + half.bytes)

    with run.op("Torch-Compiled Region: 0/0 > CompiledFunction"):
        for _ in range(depth):
            ops.weight(run, *matrix.dims)
            triton("triton_red_fused__to_copy_add_mean_mul_pow_rsqrt_0", x.bytes + half.bytes)
            ops.product(run, "aten::mm", half, matrix, "tn")
            triton("triton_poi_fused_add_mul_pow_tanh_1", 2 * x.bytes + half.bytes)
    run.derive("CompiledFunctionBackward", backward)


def next_batch(run, wait=90):
    with run.annotation("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"):
        run.work(wait)


def clip(run):
    ops.over_weights(run, "_foreach_norm", "LpNormFunctor", 1)
    ops.reduce(run, "aten::linalg_vector_norm", Tensor((len(run.weights),)), "NormTwoOps")
    ops.over_weights(run, "_foreach_mul_", "BinaryOpScalarTensorFunctor", 2)


def optimize(run, optimizer="AdamW", fused=True):
    with run.annotation(f"Optimizer.step#{optimizer}.step"):
        run.work(80 + 3 * len(run.weights))
        if optimizer == "SGD":
            ops.over_weights(run, "_fused_sgd_", "FusedSgdMathFunctor", 5)
        elif fused:
            ops.over_weights(run, "_fused_adamw_", "FusedAdamMathFunctor", 7)
        else:
            for name, functor, passes in FOREACH_ADAMW:
                ops.over_weights(run, f"_foreach_{name}", functor, passes)
    with run.annotation(f"Optimizer.zero_grad#{optimizer}.zero_grad"):
        run.work(20 + len(run.weights))


def update(run, optimizer="AdamW", fused=True):
    run.backward()
    optimize(run, optimizer, fused)


def reduced_backward(run, gigabytes_per_second):
    """DistributedDataParallel's backward pass: buckets of 25 MB are reduced on NCCL's stream as they fill."""
    bucket = []

    def on_gradient(gradient):
        ops.pointwise(run, "torch::distributed::reducer::mul_out > aten::mul", gradient)
        bucket.append(gradient.size)
        if 4 * sum(bucket) < 25 << 20 and run.tape:
            return
        size = sum(bucket)
        bucket.clear()
        facts = {"Collective name": "allreduce", "In msg nelems": size, "Out msg nelems": size, "dtype": "Float"}
        facts |= {"Group size": run.ranks, "Process Group Name": "0", "Process Group Description": "default_pg"}
        time = 30 + 4 * size * 2 * (run.ranks - 1) / run.ranks / (gigabytes_per_second * 1e3)
        with run.op("c10d::allreduce_"), run.op("record_param_comms", **facts), run.annotation("nccl:all_reduce"):
            ops.wait_for(run, MAIN_STREAM, waiter=ops.NCCL_STREAM)
            name = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
            run.launch(name, time * run.random.uniform(1, 1.15), ops.NCCL_STREAM, "LaunchKernelExC", **facts)

    run.on_gradient = on_gradient
    run.backward()
    ops.wait_for(run, ops.NCCL_STREAM)
