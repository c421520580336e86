// The kernels that check a collective's result. Test data is made and compared on the GPU, as
// gigabytes are slow to fetch. layout.rs explains the fields of Span.

struct Span {
    u8 *start;
    u64 bytes, seed, element_bytes;
    u64 *wrong;
};

// No byte is zero, and no two places or seeds look alike. The seed zero stands for zeros.
__device__ u64 pattern(u64 seed, u64 index) {
    u64 mixed = (index ^ seed * 0xd6e8feb86659fd93) * 0x9e3779b97f4a7c15;
    return seed ? (mixed ^ mixed >> 29) | 0x0101010101010101 : 0;
}

#define EACH_WORD                                                                \
    for (u64 at = 8 * (blockIdx.x * blockDim.x + threadIdx.x); at < span.bytes; \
         at += 8 * gridDim.x * blockDim.x)

extern "C" __global__ void kymo_fill(const Span span) {
    EACH_WORD store_word(span.start + at, span.bytes - at, pattern(span.seed, at / 8));
}

// Adds how many elements differ from what kymo_fill gives. Their size divides 8.
extern "C" __global__ void kymo_count_wrong(const Span span) {
    u64 wrong = 0, element = ~0ull >> (64 - 8 * span.element_bytes);
    EACH_WORD {
        u64 left = span.bytes - at;
        u64 difference = load_word(span.start + at, left) ^ pattern(span.seed, at / 8);
        for (u32 byte = 0; difference && byte < least(left, 8); byte += span.element_bytes) {
            wrong += (difference >> 8 * byte & element) != 0;
        }
    }
    if (wrong) atomicAdd(span.wrong, wrong);
}
