"""A kernel leads to its launch, operator and module, and its name says what it is."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from profagent._measure import totals
from profagent._traces import links, names
from profagent._traces.table import HOST, Kind
from synthetic import GpuTrace, healthy


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=25))
def test_a_span_s_holder_is_the_last_to_start_of_those_around_it(pairs):
    spans = [(start, start + length) for start, length in pairs]
    order = sorted(range(len(spans)), key=lambda at: (spans[at][0], -spans[at][1]))
    expected = {
        at: next((outer for outer in reversed(order[:place]) if spans[outer][1] >= spans[at][1]), links.NO_ROW)
        for place, at in enumerate(order)
    }
    assert dict(enumerate(links.holders(*np.array(spans, float).reshape(-1, 2).T))) == expected


def test_forward_and_backward_kernels_lead_to_one_module():
    trace = GpuTrace(gpu=3)
    inputs = {"Input Dims": [[8, 4], [4, 2]], "Input type": ["float", "float"]}
    with trace.inside("nn.Module: Net_0", "python_function"):
        trace.work(10)
        with trace.inside("nn.Module: Linear_1", "python_function"), trace.inside("net.py(7): f", "python_function"):
            trace.work(10)
            with trace.inside("aten::linear", **{"Sequence number": 5}):
                trace.work(10, "aten::t")
                with trace.inside("aten::mm", **inputs, **{"Sequence number": 5}):
                    trace.work(1, "aten::empty")
                    trace.launch(100, "forward")
    with trace.inside("MmBackward0", **{"Sequence number": 5}):
        trace.work(10)
        with trace.inside("aten::matmul"):
            trace.work(1)
            trace.launch(200, "backward")
    trace.launch(50, "alone")
    read = trace.read()
    kernels = read.rows(Kind.KERNEL)

    def named(rows):
        return [None if row == links.NO_ROW else read.name(row) for row in rows]

    assert named(read.parent[kernels]) == ["cudaLaunchKernel"] * 3
    assert (read.device[kernels].tolist(), read.device[read.parent[kernels]].tolist()) == ([3] * 3, [HOST] * 3)
    assert named(read.operator_of(kernels)) == ["aten::mm", "aten::matmul", None]
    assert named(read.forward_of(kernels)) == [None, "aten::mm", None]
    assert named(read.module_of(kernels)) == ["Linear_1", "Linear_1", None]
    assert named(read.enclosing(kernels, Kind.PYTHON)) == ["net.py(7): f", None, None]
    assert [read.inputs_of(row) for row in kernels] == [(*inputs.values(), [], False), None, None]
    assert trace.report()["device_operators"] == [
        {"name": "aten::matmul", "calls": 1, "device_ms": 0.2},
        {"name": "aten::mm", "calls": 1, "device_ms": 0.1},
        {"name": "(no operator)", "calls": 1, "device_ms": 0.05},
    ]


def test_an_operator_s_own_time_leaves_out_those_inside_it():
    trace = GpuTrace()
    with trace.inside("outer"):
        trace.host += 1000
        with trace.inside("a range", "user_annotation"):
            trace.work(3000, "inner")
    assert [(each["name"], each["ms"]) for each in trace.report()["ranks"][0]["operators"]] == [
        ("inner", 3),
        ("outer", 1),
    ]


@pytest.mark.parametrize(("limit", "rows"), [(5000, 41), (10, 11)])
def test_sums_keep_whole_names_and_all_the_time(monkeypatch, limit, rows):
    monkeypatch.setattr(totals, "MAX_ROWS", limit)
    trace = GpuTrace().steps(lambda trace: (healthy(trace), [trace.launch(100, f"{'k' * 400}{n}") for n in range(40)]))
    kernels = trace.report()["ranks"][0]["kernels"]
    assert (len(kernels), sum(each["ms"] for each in kernels), kernels[1]["name"]) == (
        rows,
        pytest.approx(144),
        "k" * 400 + "0",
    )


KINDS = {
    Kind.COLLECTIVE: [
        "ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
        "void deep_ep::internode_ll::dispatch<true, false, 7168>(void*)",
        "void dpsk::ep::internode::notify_dispatch<false, 8>(int const*)",
        "_ZN4dpsk2ep9intranode7combineILi8EEEvPi",
        "void mori::moe::EpDispatchIntraNodeKernel<hip_bfloat16>(Args)",
        "void (anonymous namespace)::combineKernel<nv_bfloat16, 32>(int*)",
        "void vllm::cross_device_reduce_2stage<__nv_bfloat16, 8>(vllm::RankData*)",
        "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1>(Params)",
        "void tensorrt_llm::kernels::moeAllToAllKernel(Info)",
        "_ZN5aiter22reduce_scatter_first_dimIDF16bLi8EEEvPNS_8RankDataE",
        "void userbuffers_fp16_sum_inplace_gpu_rr_rs<8>(int)",
        "all-reduce.12",
        "collective-permute-done.3",
    ],
    Kind.KERNEL: [
        "triton_poi_fused_all_gather_into_tensor_mul_0",
        "void flash::flash_fwd_splitkv_combine_kernel<Traits, 4>(Params)",
        "void moe::combine_kernel<half>(half*)",
        "void at::native::reduce_kernel<512, 1, AllReduceOp<bool>>(Op)",
        "void at::native::_scatter_gather_elementwise_kernel<128, 4>(int)",
        "void small_gather_kernel<float>(float*)",
        "void step::dispatch_kernel(int)",
        "kernel_gemm_reduce_scatter",
        "void at::native::direct_copy_kernel_cuda(at::TensorIteratorBase&)",
    ],
    Kind.COPY: ["__amd_rocclr_copyBuffer", "__amd_rocclr_copyBufferRectAligned.kd", "CopyHostToDevice", "MemcpyH2D"],
    Kind.MEMSET: ["__amd_rocclr_fillBufferAligned.kd"],
}
PRECISIONS = {
    "fp32": [
        "volta_scudnn_128x64_relu_interior_nn_v1",
        "void cutlass::Kernel<cutlass_80_simt_sgemm_128x64_8x5_nn_align1>(Params)",
        "sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize128x128x8_stage3_warpsize2x2x1_ffma_aligna4",
        "Cijk_Ailk_Bljk_SB_MT128x64x16_SN_1LDSB0",
        "Cijk_Alik_Bljk_SB_Bias_AS_SAV_UserArgs_MT64x16x32_MI16x16x1_SN",
        "Cijk_Ailk_Bjlk_S_B_Bias_HA_S_SAV_UserArgs_MT256x208x16_MI16x16x1",
        "miopenSp3AsmConv_v30_3_1_gfx9_fp32_f2x3_stride1",
        "igemm_wrw_gtcx3_nhwc_fp32_bx0_ex1_bt128x128x16",
        "naive_conv_nonpacked_fwd_nchw_float_double_float",
    ],
    "fp64": [
        "void cutlass::Kernel2<cutlass_80_simt_dgemm_64x64_8x3_nn_align1>(Params)",
        "void cutlass::Kernel<cutlass_80_tensorop_d884gemm_64x32_16x4_nn_align1>(Params)",
        "cutlass_80_simt_zgemm_64x32_8x2_nn",
        "Cijk_Ailk_Bljk_DB_MT64x64x16_MI16x16x4x1",
    ],
    "tf32": [
        "sm80_xmma_fprop_implicit_gemm_tf32f32_tf32f32_f32_nhwckrsc_nchw",
        "cutlass3x_sm100_tensorop_s256x256x8implicit_gemm_fprop_f32_f32_f32_f32_f32_256x256x32_0_ndhwc_align4",
        "Cijk_Alik_Bljk_S_MX_B_Bias_HA_S_SAV_UserArgs_MT128x128x32_MI16x16x1",
    ],
    "narrow": [
        "cutlass3x_sm100_tensorop_s256x256x16gemm_bf16_bf16_f32_f32_f32_256x256x64_0_tnn_align8",
        "ampere_fp16_s16816cudnn_fp16_256x128_ldg8_relu_f2f_exp_stages_32x3_small_nhwc_tn_v1",
        "cutlass_80_simt_hgemm_128x128_8x2_nn",
        "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT256x32x64_MI16x16x1",
        "miopenSp3AsmConv_v30_3_1_gfx9_fp16_dot2_edc_f2x3_stride1",
        "naive_conv_nonpacked_wrw_nchw_half_double_half",
    ],
    None: ["void at::native::vectorized_elementwise_kernel<4, convert<float>>(int)", "MIOpenBatchNormBwdSpatial"],
}


PRECISIONS[None].append("void magma_sgemmEx_kernel<float, __nv_bfloat16, __nv_bfloat16, true, false, 6, 4>(int)")
MATRIX_WORK = {
    True: [
        "fused_moe_kernel",
        "void marlin::Marlin<__half, 1125899907892224l, 256, 1, 8, 8>(int4 const*)",
        "ampere_fp16_s16816cudnn_fp16_256x128_ldg8_relu_f2f_exp_stages_32x3_small_nhwc_tn_v1",
        "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, int, __half>(Params)",
        "void flashinfer::BatchDecodeWithPagedKVCacheKernel<(flashinfer::PosEncodingMode)0>(Params)",
        "void pytorch_flash::flash_fwd_kernel<Traits>(Params)",
    ],
    False: [
        "void flashinfer::norm::RMSNormKernel<8u, __nv_bfloat16>(__nv_bfloat16*)",
        "void vllm::reshape_and_cache_flash_kernel<unsigned short>(unsigned short const*)",
        "void marlin::gptq_marlin_repack_kernel<256, 4, false>(unsigned int const*)",
    ],
}


@pytest.mark.parametrize(
    ("meaning", "table"),
    [(names.kernel_kind, KINDS), (names.matrix_precision, PRECISIONS), (names.is_matrix_work, MATRIX_WORK)],
)
def test_what_a_kernel_s_name_means(meaning, table):
    expected = {name: answer for answer, group in table.items() for name in group}
    assert {name: meaning(name) for name in expected} == expected
