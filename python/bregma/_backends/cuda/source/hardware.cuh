// What only PTX can say. A host compiler must bring its own definitions of these.
//
// Source files have no #include: variants.py joins them, after the lines that name one variant.

#ifdef __CUDACC__

#define DEVICE __device__ __forceinline__

// Shared memory has 32-bit addresses of its own. Keeping to them saves an addition for each read.
DEVICE unsigned shared_start() {
    extern __shared__ __align__(16) char bytes[];
    unsigned start = unsigned(__cvta_generic_to_shared(bytes));
    asm("" : "+r"(start));  // or the compiler splits it off every address again
    return start;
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

// Starts a copy from global to shared memory. Both addresses are multiples of SIZE, which is 4, 8
// or 16. Only `count` bytes are read, and the others are left undefined.
template <int SIZE>
DEVICE void copy_async(unsigned to, const char* from, int count = SIZE) {
#if __CUDA_ARCH__ >= 800
    if constexpr (SIZE == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
                     "l"(__cvta_generic_to_global(from)), "r"(count));
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to),
                     "l"(__cvta_generic_to_global(from)), "n"(SIZE));
    }
#else
    struct alignas(SIZE) Piece {
        unsigned words[SIZE / 4];
    };
    if (count == SIZE) {
        shared_at<Piece>(to) = *(const Piece*)from;
    } else {
        for (int i = 0; i < count; ++i) shared_at<char>(to + i) = from[i];
    }
#endif
}

// Waits for this thread's copies.
DEVICE void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

#endif
