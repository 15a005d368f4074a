"""One step of each job, and its right answer. With `fixed` a job does the same work without its fault."""

from ..kinds import Cause, Simulated
from . import models
from . import operators as ops
from .recorder import A100, H100, MI300X, Recorder, Tensor

CASES = []


def job(gpu, *right, twin=True, **recording):
    """Without `twin`, FLOPs and bytes do not tell what the fix would save."""

    def add(step):
        def record(fixed):
            recorder = Recorder(gpu, step.__name__, **recording)
            return recorder, recorder.run(step, fixed)

        CASES.append(Simulated(step.__name__, "simulated", right, True, record=record, twin=twin and bool(right)))
        return step

    return add


def photos(batch, side=224):
    return Tensor((batch, 3, side, side))


@job(A100, Cause("precision"), shapes=True)
def tf32_transformer(run, fixed):
    run.autocast = fixed
    models.gpt(run, 8, width=1536)
    models.update(run)
    ops.item(run)


@job(H100, Cause("precision"))
def tf32_convolutions(run, fixed):
    run.autocast = fixed
    models.resnet(run, photos(256), bottleneck=True)
    models.update(run, "SGD")


@job(A100, Cause("layout"))
def channels_first(run, fixed):
    run.channels_last = fixed
    models.resnet(run, photos(160), bottleneck=True)
    models.update(run, "SGD")
    ops.item(run)


@job(H100, Cause("batch", "host"), twin=False)
def tiny_batch(run, fixed):
    models.gpt(run, 4, length=128, width=512)
    models.update(run)


@job(H100, Cause("sync"))
def norms_read_one_by_one(run, fixed):
    models.gpt(run, 8, width=768, depth=12)
    run.backward()
    if fixed:
        ops.over_weights(run, "_foreach_norm", "LpNormFunctor", 1)
    else:
        for gradient in run.weights:
            ops.reduce(run, "aten::norm > aten::linalg_vector_norm", gradient, "NormTwoOps")
            ops.item(run)
    models.optimize(run)


@job(H100, Cause("sync"), shapes=True)
def loop_over_samples(run, fixed):
    ops.mean(run, models.perceptron(run, Tensor((96, 128, 4096))))
    if fixed:
        ops.mean(run, models.relu(run, Tensor((96, 128))))
    for _ in range(0 if fixed else 96):
        ops.select_positive(run, Tensor((128,)))
        ops.reduce(run, "aten::sum", Tensor((64,)))
        run.derive("SumBackward0")
        ops.pointwise(run, "aten::add", Tensor(()), Tensor(()))
    models.update(run, "SGD")


@job(A100, Cause("copies"))
def pageable_batches(run, fixed):
    """The fix uploads the next batch from pinned memory, on a stream of its own."""
    rows = Tensor((12288, 4096))
    if fixed:
        ops.wait_for(run, ops.COPY_STREAM)
        ops.upload(run, rows, stream=ops.COPY_STREAM)
    else:
        ops.upload(run, rows, pinned=False)
    ops.mean(run, models.perceptron(run, rows))
    models.update(run, "SGD")


@job(MI300X, Cause("attention"), shapes=True)
def attention_by_hand(run, fixed):
    models.gpt(run, 6, length=2048, attend=ops.fused_attention if fixed else models.attention_by_hand)
    models.update(run)


@job(H100, Cause("optimizer"))
def unfused_optimizer(run, fixed):
    models.gpt(run, 2, width=2048, depth=10)
    models.update(run, fused=fixed)


@job(H100, Cause("dimensions"), shapes=True)
def odd_vocabulary(run, fixed):
    models.gpt(run, 12, width=768, depth=4, words=50304 if fixed else 50257)
    models.update(run)


@job(H100, Cause("allocator"))
def empties_the_cache(run, fixed):
    models.gpt(run, 16)
    models.update(run)
    if not fixed:
        run.released_blocks = 30
        for _ in range(run.released_blocks):
            run.runtime("Free", 380, waits=True)


@job(H100, Cause("launch_blocking"))
def blocking_launches(run, fixed):
    run.blocking = not fixed
    models.gpt(run, 8, width=768, depth=12)
    models.update(run)


@job(A100, Cause("benchmark"), shapes=True)
def benchmark_with_changing_shapes(run, fixed):
    run.benchmark = not fixed
    x = Tensor((32, 256, 40, 200 + 8 * run.step))
    for size in (5, 3, 3):
        x = models.relu(run, models.convolution(run, x, 256, size))
    ops.mean(run, x)
    models.update(run, "SGD")


@job(MI300X, Cause("fusion"))
def unfused_pointwise(run, fixed):
    x = Tensor((98304, 1024))
    if fixed:
        models.compiled_gated(run, x, 4)
    for _ in range(0 if fixed else 4):
        models.gated(run, x)
    ops.mean(run, x)
    models.update(run, "SGD")


@job(A100, Cause("input"))
def too_few_workers(run, fixed):
    """Two workers deliver their batches together, so every other step waits."""
    starved = not fixed and run.step % 2
    models.next_batch(run, 70_000 if starved else 90)
    models.resnet(run, ops.upload(run, photos(128, 160)), (128, 256, 512, 1024))
    models.update(run, "SGD")
    ops.item(run)


@job(A100, Cause("communication"), twin=False, ranks=16)
def slow_network(run, fixed):
    with run.annotation("DistributedDataParallel.forward"):
        models.gpt(run, 16)
    models.reduced_backward(run, gigabytes_per_second=5)
    models.clip(run)
    models.optimize(run)


@job(H100, shapes=True)
def wide_transformer(run, fixed):
    models.next_batch(run)
    models.gpt(run, 16, width=4096, depth=4, words=32000)
    run.backward()
    models.clip(run)
    models.optimize(run)
    ops.item(run)


@job(MI300X)
def accumulating_transformer(run, fixed):
    for _ in range(2):
        run.weights = []
        models.gpt(run, 8, length=2048, width=4096, depth=3)
        run.backward()
        run.on_gradient = lambda gradient: ops.pointwise(run, "aten::add_", gradient, gradient)
    run.on_gradient = None
    models.optimize(run)


@job(A100, shapes=True)
def wide_resnet(run, fixed):
    models.next_batch(run, 400)
    models.resnet(run, ops.upload(run, photos(128)), (256, 512, 1024, 2048))
    models.update(run, "SGD")
    if run.step % 4 == 0:
        ops.item(run)


@job(A100, ranks=8)
def hidden_reductions(run, fixed):
    with run.annotation("DistributedDataParallel.forward"):
        models.gpt(run, 12, width=3072, depth=4)
    models.reduced_backward(run, gigabytes_per_second=120)
    models.clip(run)
    models.optimize(run)


@job(H100)
def compiled_layers(run, fixed):
    x = Tensor((32768, 6144))
    models.compiled_gated(run, x, 4)
    ops.mean(run, x)
    models.update(run, fused=False)


@job(A100)
def prefetched_inference(run, fixed):
    run.training = False
    models.next_batch(run)
    ops.wait_for(run, ops.COPY_STREAM)
    rows = ops.upload(run, Tensor((16384, 6144)), stream=ops.COPY_STREAM)
    ops.mean(run, models.perceptron(run, rows, depth=6))
    ops.item(run)
