/* A stand-in for cuBLAS that really multiplies, on the memory and the simulated clock of the
 * stand-in driver. gpu_libraries.py names the settings that steer it.
 * Where cuBLAS's headers are installed, they check these signatures and supply the constants. */
#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef WITH_CUBLAS_H
#include <cublas_v2.h>
#else
typedef void *cublasHandle_t;
typedef int cublasStatus_t, cublasOperation_t, cublasMath_t, cublasComputeType_t, cublasGemmAlgo_t,
    cudaDataType;
enum { CUDA_R_32F = 0, CUDA_R_16F = 2, CUDA_R_16BF = 14 };
enum { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1 };
enum { CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_32F_FAST_TF32 = 77 };
enum { CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 };
enum { CUBLAS_DEFAULT_MATH = 0, CUBLAS_TF32_TENSOR_OP_MATH = 3 };
enum { CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16 };
enum { CUBLAS_STATUS_NOT_INITIALIZED = 1, CUBLAS_STATUS_INVALID_VALUE = 7 };
enum { CUBLAS_STATUS_ARCH_MISMATCH = 8, CUBLAS_STATUS_NOT_SUPPORTED = 15 };
#endif

struct call {
    int transa, transb, m, n, k, lda, ldb, ldc, type;
    float alpha, beta;
    const void *a, *b;
    void *c;
};

/* A benchmark repeats one call thousands of times, so a handle remembers its last product. */
struct handle {
    int gpu, tf32;
    struct call last;
    void *a, *b, *c;
};

static int (*gpu)(void), (*clears)(void);
static void (*spend)(double);
static double (*setting)(const char *, double);

static size_t width(int type) { return type == CUDA_R_32F ? 4 : 2; }

static float get(const void *matrix, int type, size_t at) {
    if (type == CUDA_R_32F) return ((const float *)matrix)[at];
    uint32_t bits = ((const uint16_t *)matrix)[at];
    if (type == CUDA_R_16BF) return (union { uint32_t bits; float value; }){bits << 16}.value;
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
    return exponent == 31 ? NAN : bits >> 15 ? -size : size;
}

static uint16_t to_half(float value) {
    if (!(fabsf(value) < 65520)) return 0x7c00;
    int exponent = fabsf(value) < 0x1p-14f ? -14 : ilogbf(value);
    int steps = lrintf(ldexpf(fabsf(value), 10 - exponent));
    return (value < 0) << 15 | (((exponent + 14) << 10) + steps);
}

static void put(void *matrix, int type, size_t at, float value) {
    uint32_t bits = (union { float value; uint32_t bits; }){value}.bits;
    if (type == CUDA_R_32F) ((float *)matrix)[at] = value;
    else if (type == CUDA_R_16F) ((uint16_t *)matrix)[at] = to_half(value);
    else ((uint16_t *)matrix)[at] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static void multiply(const struct call *x) {
    for (size_t j = 0; j < x->n; j++)
        for (size_t i = 0; i < x->m; i++) {
            float sum = 0;
            for (size_t l = 0; l < x->k; l++)
                sum += get(x->a, x->type, x->transa ? l + i * x->lda : i + l * x->lda) *
                       get(x->b, x->type, x->transb ? j + l * x->ldb : l + j * x->ldb);
            float before = x->beta ? x->beta * get(x->c, x->type, i + j * x->ldc) : 0;
            put(x->c, x->type, i + j * x->ldc, x->alpha * sum + before);
        }
}

static size_t span(int type, int rows, int columns, int leading) {
    return width(type) * ((size_t)leading * (columns - 1) + rows);
}

static void keep(void **copy, const void *data, size_t size) {
    memcpy(*copy = realloc(*copy, size), data, size);
}

static void multiply_or_recall(struct handle *h, const struct call *x) {
    size_t a = span(x->type, x->transa ? x->k : x->m, x->transa ? x->m : x->k, x->lda);
    size_t b = span(x->type, x->transb ? x->n : x->k, x->transb ? x->k : x->n, x->ldb);
    size_t c = span(x->type, x->m, x->n, x->ldc);
    if (!x->beta && x->ldc == x->m && !memcmp(&h->last, x, sizeof *x) && !memcmp(h->a, x->a, a) &&
        !memcmp(h->b, x->b, b)) {
        memcpy(x->c, h->c, c);
        return;
    }
    multiply(x);
    memcpy(&h->last, x, sizeof *x);
    keep(&h->a, x->a, a), keep(&h->b, x->b, b), keep(&h->c, x->c, c);
}

static double tflops(int type, int tf32) {
    double rate = type == CUDA_R_16BF  ? setting("gemm_bf16_tflops", 700)
                  : type == CUDA_R_16F ? setting("gemm_fp16_tflops", 90)
                  : tf32               ? 350
                                       : setting("gemm_fp32_tflops", 50);
    return rate * setting("speed", 1) * pow(1 - setting("sag", 0), fmax(0, clears() - 1));
}

static int has_begun(const char *fault) { return clears() > setting(fault, INFINITY); }

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    gpu = dlsym(driver, "standin_gpu"), clears = dlsym(driver, "standin_clears");
    spend = dlsym(driver, "standin_spend"), setting = dlsym(driver, "standin_setting");
    if (!gpu || gpu() < 0) return CUBLAS_STATUS_NOT_INITIALIZED;
    struct handle *h = calloc(1, sizeof *h);
    h->gpu = gpu();
    *handle = (cublasHandle_t)h;
    return 0;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    struct handle *h = (struct handle *)handle;
    if (h->gpu != gpu()) abort();
    free(h->a), free(h->b), free(h->c), free(h);
    return 0;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    int base = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    if (base != CUBLAS_DEFAULT_MATH && base != CUBLAS_TF32_TENSOR_OP_MATH)
        return CUBLAS_STATUS_INVALID_VALUE;
    ((struct handle *)handle)->tf32 = base == CUBLAS_TF32_TENSOR_OP_MATH;
    return 0;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType atype, int lda, const void *b,
                            cudaDataType btype, int ldb, const void *beta, void *c,
                            cudaDataType ctype, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm) {
    struct handle *h = (struct handle *)handle;
    if (h->gpu != gpu()) return CUBLAS_STATUS_NOT_INITIALIZED;
    if ((transa != CUBLAS_OP_N && transa != CUBLAS_OP_T) ||
        (transb != CUBLAS_OP_N && transb != CUBLAS_OP_T) || m < 1 || n < 1 || k < 1 ||
        lda < (transa ? k : m) || ldb < (transb ? n : k) || ldc < m ||
        (algorithm != CUBLAS_GEMM_DEFAULT && algorithm != CUBLAS_GEMM_DEFAULT_TENSOR_OP))
        return CUBLAS_STATUS_INVALID_VALUE;
    int asks_for_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 && atype == CUDA_R_32F;
    if ((atype != CUDA_R_32F && atype != CUDA_R_16F && atype != CUDA_R_16BF) || btype != atype ||
        ctype != atype || (compute != CUBLAS_COMPUTE_32F && !asks_for_tf32))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    if (atype == CUDA_R_16BF && setting("capability", 90) < 80) return CUBLAS_STATUS_ARCH_MISMATCH;
    if (setting("cublas_error", 0)) return (cublasStatus_t)setting("cublas_error", 0);

    spend(2.0 * m * n * k / 1e12 / tflops(atype, h->tf32 || asks_for_tf32));
    if (has_begun("idle_gemm")) return 0;
    struct call x;
    memset(&x, 0, sizeof x); /* Its padding is compared too. */
    x.transa = transa, x.transb = transb, x.m = m, x.n = n, x.k = k, x.type = atype;
    x.a = a, x.b = b, x.c = c, x.lda = lda, x.ldb = ldb, x.ldc = ldc;
    x.alpha = *(const float *)alpha, x.beta = *(const float *)beta;
    multiply_or_recall(h, &x);
    if (has_begun("wrong_gemm"))
        for (size_t j = 0; j < n; j++) put(c, ctype, j * ldc, get(c, ctype, j * ldc) + 1);
    return 0;
}
