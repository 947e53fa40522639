// What only PTX can say. A host compiler must bring its own definitions of these.
//
// Source files have no #include: variants.py joins them, after the constants of one variant.

#ifdef __CUDACC__

#define DEVICE __device__ __forceinline__

// Keeps the compiler from taking an address apart, and adding the parts up again at each use.
DEVICE unsigned as_a_whole(unsigned address) {
    asm("" : "+r"(address));
    return address;
}

// The same, and what is read there is read again, not kept in registers from an earlier read.
DEVICE unsigned afresh(unsigned address) {
    asm volatile("" : "+r"(address));
    return address;
}

// Shared memory has 32-bit addresses of its own. Keeping to them saves an addition for each read.
DEVICE unsigned shared_start() {
    extern __shared__ __align__(16) char bytes[];
    return as_a_whole(unsigned(__cvta_generic_to_shared(bytes)));
}

template <class T>
DEVICE T& shared_at(unsigned address) {
    return *(T*)__cvta_shared_to_generic(address);
}

DEVICE float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

DEVICE unsigned short float_to_bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
    unsigned short bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    const unsigned bits = __float_as_uint(value);
    return value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
#endif
}

// Starts a copy from global to shared memory. Both addresses are multiples of SIZE, which is 4, 8
// or 16.
template <int SIZE>
DEVICE void copy_async(unsigned to, const char* from) {
#if __CUDA_ARCH__ >= 800
    const auto at = __cvta_generic_to_global(from);
    if (SIZE == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(at));
    else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(at), "n"(SIZE));
#else
    struct alignas(SIZE) Piece {
        unsigned words[SIZE / 4];
    };
    shared_at<Piece>(to) = *(const Piece*)from;
#endif
}

// The same for a group of 16 bytes, of which only the first few are read. Their number is even.
DEVICE void copy_async(unsigned to, const char* from, int bytes) {
#if __CUDA_ARCH__ >= 800
    const auto at = __cvta_generic_to_global(from);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(at), "r"(bytes));
#else
    for (int i = 0; i < bytes; i += 2) shared_at<short>(to + i) = *(const short*)(from + i);
#endif
}

// Waits for this thread's copies.
DEVICE void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

#endif
