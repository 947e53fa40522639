// Enough of CUDA to run bregma's kernels on a CPU.
//
// The threads of a block are fibres. Each runs until it needs the others, so one that reads what
// another has written without synchronising sees stale data. Shared memory starts as garbage, and
// asynchronous copies land only when they are waited for.

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>
#ifdef __SSE2__
#include <pmmintrin.h>
#endif

using std::exp, std::exp2, std::fabs, std::fma, std::fmax, std::fmin, std::log, std::isnan,
    std::sqrt;
using std::max, std::min;

#define DEVICE inline
#define __global__
#define __shared__ static
#define __grid_constant__
#define __launch_bounds__(...)

static struct {
    unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

constexpr int WARP = 32, MOST_THREADS = 512, SHARED_START = 1024, SHARED_BYTES = 48 << 10;
constexpr char GARBAGE = 0x7b;

struct Copy {
    char* to;
    const char* from;
    int bytes, size;  // those that are not read become 0
};

struct Fibre {
    jmp_buf context;
    alignas(16) char stack[1 << 17];
    int line;  // where it waits: for its warp if positive, for the block if negative; 0 at the end
    std::vector<Copy> copies;
};

static Fibre fibres[MOST_THREADS];
static int started;
static jmp_buf scheduler;
static void (*body)();
static unsigned long long offered[MOST_THREADS], exchanged[MOST_THREADS], loaded_bytes;
static bool block_vote;
alignas(16) static char shared[SHARED_BYTES + 1024];
static int shared_bytes;
static const char* fault;
static std::vector<size_t> ends;  // of all allocations, in order

// A guard page follows each allocation, but only at the next multiple of 16 bytes.
static void load(const void* from, int bytes) {
    const auto end = std::lower_bound(ends.begin(), ends.end(), size_t(from));
    if (end != ends.end() && *end < size_t(from) + bytes) fault = "a read past an allocation";
    loaded_bytes += bytes;
}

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
    fibres[thread].copies.clear();
    if (!_setjmp(scheduler)) setcontext(&context);
}

// Every order of threads and of warps is legal, so blocks take turns at two of them.
static int in_turn(int i, int count) { return blockIdx.x % 2 ? count - 1 - i : i; }

static void check_together(int first, int count) {
    for (int i = 0; i < count; ++i) {
        if (fibres[first + i].line != fibres[first].line) fault = "threads went separate ways";
    }
}

// Runs a warp until it ends or waits for the block.
static void run_warp(int first) {
    do {
        for (int i = 0; i < WARP; ++i) resume(first + in_turn(i, WARP));
        check_together(first, WARP);
        std::copy_n(offered + first, WARP, exchanged + first);
    } while (fibres[first].line > 0 && !fault);
}

static void run_block() {
    const int warps = blockDim.x / WARP;
    memset(shared, GARBAGE, shared_bytes + 1024);
    do {
        for (int i = 0; i < warps && !fault; ++i) run_warp(WARP * in_turn(i, warps));
        check_together(0, blockDim.x);
        block_vote = std::count(offered, offered + blockDim.x, 1);
    } while (fibres[0].line && !fault);
    if (std::count(shared + shared_bytes, shared + shared_bytes + 1024, GARBAGE) < 1024)
        fault = "a write past the end of shared memory";
}

// Returns what went wrong, or null.
static const char* launch(void (*kernel)(), unsigned blocks, unsigned threads, int bytes,
                          bool flush) {
    if (bytes > SHARED_BYTES || threads > MOST_THREADS || !blocks) return "an invalid launch";
    while (started < threads) start(started++);
    body = kernel, fault = nullptr, shared_bytes = bytes, loaded_bytes = 0;
    gridDim.x = blocks, blockDim.x = threads;
#ifdef __SSE2__
    const unsigned control = _mm_getcsr();
    if (flush) _mm_setcsr(control | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);  // as -ftz=true
#endif
    for (blockIdx.x = 0; blockIdx.x < blocks && !fault; ++blockIdx.x) run_block();
#ifdef __SSE2__
    _mm_setcsr(control);
#endif
    if (fault) started = 0;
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
    const auto* votes = shim::exchanged + (threadIdx.x & -shim::WARP);
    return std::count(votes, votes + shim::WARP, 1);
}

static bool __all_sync(unsigned mask, bool flag, int line = __builtin_LINE()) {
    return !__any_sync(mask, !flag, line);
}

static void __syncthreads(int line = __builtin_LINE()) { shim::yield(-line); }

static bool __syncthreads_or(bool flag, int line = __builtin_LINE()) {
    shim::offer(flag, -line);
    return shim::block_vote;
}

static unsigned as_a_whole(unsigned address) { return address; }
static unsigned afresh(unsigned address) { return address; }

static unsigned shared_start() { return shim::SHARED_START; }

template <class T>
static T& shared_at(unsigned address) {
    const unsigned offset = address - shim::SHARED_START;
    const bool good = offset % sizeof(T) == 0 && offset + sizeof(T) <= shim::shared_bytes;
    if (!good) shim::fault = "a bad address in shared memory";
    return *(T*)(shim::shared + (good ? offset : 0));
}

template <int SIZE = 16>
static void copy_async(unsigned address, const char* from, int bytes = SIZE) {
    if (size_t(from) % SIZE) shim::fault = "a misaligned copy";
    shim::load(from, bytes);
    char* const to = shared_at<char[SIZE]>(address);
    if (!shim::fault) shim::fibres[threadIdx.x].copies.push_back({to, from, bytes, SIZE});
}

static void finish_copies() {
    auto& copies = shim::fibres[threadIdx.x].copies;
    for (const shim::Copy& copy : copies) memcpy(memset(copy.to, 0, copy.size), copy.from, copy.bytes);
    copies.clear();
}

template <class T>
static T __ldg(const T* from) {
    if (size_t(from) % sizeof(T)) shim::fault = "a misaligned load";
    shim::load(from, sizeof(T));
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

// Rounds to a 16-bit type with so many bits of mantissa, and this exponent of its least number.
static unsigned short narrowed(float value, int bits, int least) {
    const unsigned infinity = 0x7fff >> bits << bits;
    if (isnan(value)) return 0x7fff;
    const double size = min(fabs(double(value)), 0x1p200);
    const int exponent = max(std::ilogb(max(size, 0x1p-200)) - bits, least);
    const unsigned code = ((exponent - least) << bits) + std::lrint(std::ldexp(size, -exponent));
    return std::signbit(value) << 15 | min(code, infinity);
}

static unsigned short float_to_half(float value) { return narrowed(value, 10, -24); }
static unsigned short float_to_bfloat16(float value) { return narrowed(value, 7, -133); }

// The hardware multiplies by a reciprocal, which is subnormal and so 0 past 2^126.
static float __fdividef(float a, float b) { return a * (fabs(b) > 0x1p126f ? 0 : 1 / b); }
static float __uint_as_float(unsigned x) { return shim::cast<float>(x); }
static unsigned __float_as_uint(float x) { return shim::cast<unsigned>(x); }
static double __longlong_as_double(long long x) { return shim::cast<double>(x); }
static long long __double_as_longlong(double x) { return shim::cast<long long>(x); }
#define __log2f log2f  // the C library has taken that name
static int __ffs(int x) { return __builtin_ffs(x); }
static int __ffsll(long long x) { return __builtin_ffsll(x); }
static void atomicMax(unsigned long long* to, unsigned long long x) { *to = max(*to, x); }

template <class T>
static void atomicAdd(T* to, T x) {
    *to += x;
}

extern "C" void set_ends(size_t* ends, int count) { shim::ends.assign(ends, ends + count); }
extern "C" unsigned long long loaded_bytes() { return shim::loaded_bytes; }

template <class Job>
static Job argument_of(void (*)(Job));

// Follows a kernel's source. FLUSH says whether it computes in float.
#define EXPORT(kernel, FLUSH)                                                                      \
    extern "C" const char* launch(unsigned blocks, unsigned threads, int bytes, void* job, int size) { \
        static decltype(argument_of(kernel)) copy;                                                 \
        memcpy((void*)&copy, job, size);                                                           \
        return shim::launch([] { kernel(copy); }, blocks, threads, bytes, FLUSH);                  \
    }
