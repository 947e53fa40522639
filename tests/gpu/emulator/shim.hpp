// Enough of CUDA to run bregma's kernels on a CPU.
//
// The threads of a warp are fibres. Each runs until it needs the others, so one that reads what
// another has written without synchronising sees stale data. Shared memory starts as garbage, and
// asynchronous copies land only when they are waited for.

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#ifdef __SSE2__
#include <pmmintrin.h>
#endif

using std::exp, std::exp2, std::fabs, std::fma, std::fmax, std::fmin, std::log, std::log1p,
    std::sqrt;
using std::max, std::min;

#define DEVICE inline
#define __global__
#define __launch_bounds__(...)

static struct {
    unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

constexpr int WARP = 32, SHARED_START = 1024, SHARED_BYTES = 48 << 10,
              MOST_COPIES = SHARED_BYTES / 4;

struct Copy {
    char* to;
    const char* from;
    int count, size;
};

struct Fibre {
    jmp_buf context;
    alignas(16) char stack[1 << 16];
    int line;  // where it waits for the others; 0 once it has returned
    Copy copies[MOST_COPIES];
    int pending;
};

static Fibre fibres[WARP];
static jmp_buf scheduler;
static void (*body)();
static unsigned long long offered[WARP], exchanged[WARP];
alignas(16) static char shared[SHARED_BYTES];
static int shared_bytes;
static const char* fault;

static void yield(int line) {
    fibres[threadIdx.x].line = line;
    if (!_setjmp(fibres[threadIdx.x].context)) _longjmp(scheduler, 1);
}

static void fibre_main() {
    for (;;) {
        yield(0);
        body();
    }
}

[[gnu::noinline]] static void resume(int thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibres[thread].context, 1);
}

[[gnu::noinline]] static void start(int thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fibres[thread].stack, 0, sizeof(Fibre::stack)};
    makecontext(&context, fibre_main, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static void run_warp() {
    memset(shared, 0x7b, shared_bytes);
    do {
        // Both orders are legal, so blocks take turns.
        for (int i = 0; i < WARP; ++i) resume(blockIdx.x % 2 ? WARP - 1 - i : i);
        for (const Fibre& fibre : fibres) {
            if (fibre.line != fibres[0].line) fault = "the threads of a warp went separate ways";
        }
        memcpy(exchanged, offered, sizeof offered);
    } while (fibres[0].line && !fault);
}

// Returns what went wrong, or null. Only blocks of one warp may use shuffles and shared memory.
static const char* launch(void (*kernel)(), unsigned blocks, unsigned threads, int bytes,
                          bool flush) {
    if (bytes > SHARED_BYTES || !blocks) return "invalid launch configuration";
    static bool fresh = true;
    for (int i = 0; fresh && i < WARP; ++i) start(i);
    body = kernel, fault = nullptr, shared_bytes = bytes;
    gridDim.x = blocks, blockDim.x = threads;
#ifdef __SSE2__
    const unsigned control = _mm_getcsr();
    if (flush) _mm_setcsr(control | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);  // as -ftz=true
#endif
    for (blockIdx.x = 0; blockIdx.x < blocks && !fault; ++blockIdx.x) {
        if (threads == WARP) run_warp();
        else
            for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) kernel();
    }
#ifdef __SSE2__
    _mm_setcsr(control);
#endif
    fresh = fault;
    return fault;
}

template <class To, class From>
static To cast(From from) {
    To to{};
    memcpy(&to, &from, min(sizeof to, sizeof from));
    return to;
}

template <class T>
static void offer(T value, int line) {
    offered[threadIdx.x] = cast<unsigned long long>(value);
    yield(line);
}

}  // namespace shim

static void __syncwarp(int line = __builtin_LINE()) { shim::yield(line); }

template <class T>
static T __shfl_xor_sync(unsigned, T value, int step, int line = __builtin_LINE()) {
    shim::offer(value, line);
    return shim::cast<T>(shim::exchanged[threadIdx.x ^ step]);
}

template <class T>
static T __shfl_sync(unsigned, T value, int lane, int width, int line = __builtin_LINE()) {
    shim::offer(value, line);
    return shim::cast<T>(shim::exchanged[(threadIdx.x & -width) | (lane & (width - 1))]);
}

static bool __any_sync(unsigned, bool flag, int line = __builtin_LINE()) {
    shim::offer(flag, line);
    return std::count(shim::exchanged, shim::exchanged + shim::WARP, 1);
}

static unsigned shared_start() { return shim::SHARED_START; }

template <class T>
static T& shared_at(unsigned address) {
    const unsigned offset = address - shim::SHARED_START;
    const bool good = offset % sizeof(T) == 0 && offset + sizeof(T) <= shim::shared_bytes;
    if (!good) shim::fault = "a bad address in shared memory";
    return *(T*)(shim::shared + (good ? offset : 0));
}

template <int SIZE>
static void copy_async(unsigned address, const char* from, int count = SIZE) {
    if (size_t(from) % SIZE || count < 1 || count > SIZE) shim::fault = "a misaligned copy";
    char* const to = shared_at<char[SIZE]>(address);
    shim::Fibre& fibre = shim::fibres[threadIdx.x];
    if (!shim::fault) fibre.copies[fibre.pending++] = {to, from, count, SIZE};
}

static void finish_copies() {
    shim::Fibre& fibre = shim::fibres[threadIdx.x];
    while (fibre.pending) {
        const shim::Copy& copy = fibre.copies[--fibre.pending];
        memset(copy.to, 0, copy.size);
        memcpy(copy.to, copy.from, copy.count);
    }
}

template <class T>
static T __ldg(const T* from) {
    if (size_t(from) % sizeof(T)) shim::fault = "a misaligned load";
    T value;
    memcpy(&value, (const void*)from, sizeof value);
    return value;
}

static float half_to_float(unsigned short bits) {
    const int exponent = bits >> 10 & 31, mantissa = bits & 1023;
    const float size = exponent == 31
                           ? (mantissa ? NAN : INFINITY)
                           : ldexpf(float(mantissa + (exponent ? 1024 : 0)), max(exponent, 1) - 25);
    return bits >> 15 ? -size : size;
}

// The hardware multiplies by a reciprocal, which is subnormal and so 0 past 2^126.
static float __fdividef(float a, float b) { return a * (fabs(b) > 0x1p126f ? 0 : 1 / b); }
static float __uint_as_float(unsigned x) { return shim::cast<float>(x); }
static unsigned __float_as_uint(float x) { return shim::cast<unsigned>(x); }
static double __longlong_as_double(long long x) { return shim::cast<double>(x); }
static long long __double_as_longlong(double x) { return shim::cast<long long>(x); }
static int __ffs(int x) { return __builtin_ffs(x); }
static void atomicMax(unsigned long long* to, unsigned long long x) { *to = max(*to, x); }

// Follows the kernels' source, once for each kernel.
#define EXPORT(kernel)                                                                   \
    extern "C" const char* launch_##kernel(unsigned blocks, unsigned threads, int bytes, \
                                           void* job) {                                  \
        static Job copy;                                                                 \
        memcpy((void*)&copy, job, sizeof copy);                                          \
        return shim::launch([] { kernel(copy); }, blocks, threads, bytes, SINGLE);       \
    }
