// cuBLAS. Each product is one kernel, as long as its FLOPs take. The kernels' names follow those in public traces.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <cstring>

#include "device.h"

struct cublasContext {
    cudaStream_t stream = nullptr;
    cublasMath_t math = CUBLAS_DEFAULT_MATH;
};

namespace clockwork {
namespace {

struct Layout {
    cudaDataType type;
    double rows, columns;
    int32_t batch = 1;
};

struct Product {
    cublasComputeType_t compute;
    int32_t transposed = 0;
};

struct MatrixKernel {
    const char *name;
    double tflops;
};

MatrixKernel kernel_for(cudaDataType type, bool tf32) {
    if (type == CUDA_R_64F) return {"sm90_xmma_gemm_f64f64_f64f64_f64_nn_n_tilesize128x128x16_cublas", 45};
    if (type != CUDA_R_32F) return {"nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT", 650};
    if (tf32) return {"sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32_cublas", 320};
    return {"sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_ffma_aligna4_cublas", 50};
}

// What an H100 ran for rows of 50,257 numbers.
constexpr MatrixKernel UNALIGNED{"cutlass_75_tensorop_bf16_s1688gemm_bf16_256x128_nn_align1", 125};

cublasStatus_t multiply(double multiplications, MatrixKernel kernel, cudaStream_t stream) {
    Ns length = Ns(2 * multiplications / kernel.tflops / 1000);
    bool failed = launch_library_kernel(kernel.name, length, Work::MATRIX, stream);
    return failed ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t gemm(cublasHandle_t handle, double m, double n, double k, double batch, cudaDataType type,
                    cublasComputeType_t compute = CUBLAS_COMPUTE_32F) {
    int math = handle->math & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    bool tf32 = math == CUBLAS_TF32_TENSOR_OP_MATH || compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    return multiply(m * n * k * batch, kernel_for(type, tf32), handle->stream);
}

Layout &layout_of(cublasLtMatrixLayout_t handle) { return *reinterpret_cast<Layout *>(handle); }

Product &product_of(cublasLtMatmulDesc_t handle) { return *reinterpret_cast<Product *>(handle); }

}  // namespace

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = new cublasContext;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
    handle->math = math;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t *math) {
    *math = handle->math;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                           const float *, const float *, int, const float *, int, const float *, float *, int) {
    return gemm(handle, m, n, k, 1, CUDA_R_32F);
}

cublasStatus_t cublasDgemm(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                           const double *, const double *, int, const double *, int, const double *, double *, int) {
    return gemm(handle, m, n, k, 1, CUDA_R_64F);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n,
                                         int k, const float *, const float *, int, long long, const float *, int,
                                         long long, const float *, float *, int, long long, int batch) {
    return gemm(handle, m, n, k, batch, CUDA_R_32F);
}

cublasStatus_t cublasDgemmStridedBatched(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n,
                                         int k, const double *, const double *, int, long long, const double *, int,
                                         long long, const double *, double *, int, long long, int batch) {
    return gemm(handle, m, n, k, batch, CUDA_R_64F);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                            const void *, const void *, cudaDataType type, int lda, const void *, cudaDataType,
                            int ldb, const void *, void *, cudaDataType, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t) {
    if ((type == CUDA_R_16BF || type == CUDA_R_16F) && (lda | ldb | ldc) % 2)
        return multiply(1.0 * m * n * k, UNALIGNED, handle->stream);
    return gemm(handle, m, n, k, 1, type, compute);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n,
                                          int k, const void *, const void *, cudaDataType type, int, long long,
                                          const void *, cudaDataType, int, long long, const void *, void *,
                                          cudaDataType, int, long long, int batch, cublasComputeType_t compute,
                                          cublasGemmAlgo_t) {
    return gemm(handle, m, n, k, batch, type, compute);
}

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *handle, cublasComputeType_t compute, cudaDataType) {
    *handle = reinterpret_cast<cublasLtMatmulDesc_t>(new Product{compute});
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
    delete &product_of(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t which,
                                              const void *value, size_t) {
    if (which == CUBLASLT_MATMUL_DESC_TRANSA) memcpy(&product_of(handle).transposed, value, sizeof(int32_t));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *handle, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t) {
    *handle = reinterpret_cast<cublasLtMatrixLayout_t>(new Layout{type, double(rows), double(columns)});
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
    delete &layout_of(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle, cublasLtMatrixLayoutAttribute_t which,
                                                const void *value, size_t) {
    if (which == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) memcpy(&layout_of(handle).batch, value, sizeof(int32_t));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t *results, int *count) {
    *results = {};
    *count = 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t description, const void *, const void *,
                              cublasLtMatrixLayout_t left_layout, const void *, cublasLtMatrixLayout_t, const void *,
                              const void *, cublasLtMatrixLayout_t, void *, cublasLtMatrixLayout_t result_layout,
                              const cublasLtMatmulAlgo_t *, void *, size_t, cudaStream_t stream) {
    const Layout &left = layout_of(left_layout), &result = layout_of(result_layout);
    const Product &product = product_of(description);
    double k = product.transposed ? left.rows : left.columns;
    bool tf32 = product.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    return multiply(result.rows * result.columns * k * result.batch, kernel_for(left.type, tf32), stream);
}

}  // extern "C"
}  // namespace clockwork
