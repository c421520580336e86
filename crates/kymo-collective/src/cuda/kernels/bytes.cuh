// Loads, stores and copies for the collectives' kernels, which work at any alignment.

typedef unsigned char u8;
typedef unsigned u32;
typedef unsigned long long u64;

__device__ u64 least(u64 a, u64 b) { return a < b ? a : b; }

// Loads eight bytes as a little-endian word, or only the `left` that remain in the buffer.
__device__ u64 load_word(const u8 *from, u64 left) {
    if (left >= 8 && (u64)from % 8 == 0) return *(const u64 *)from;
    u64 word = 0;
    for (u32 at = 0; at < least(left, 8); at++) word |= (u64)from[at] << 8 * at;
    return word;
}

__device__ void store_word(u8 *to, u64 left, u64 word) {
    if (left >= 8 && (u64)to % 8 == 0) *(u64 *)to = word;
    else for (u32 at = 0; at < least(left, 8); at++) to[at] = word >> 8 * at;
}

// Each thread has this many loads under way, as a block alone must hide the memory's latency.
const u32 DEPTH = 4;

template <class Unit> __device__ void copy_units(Unit *to, const Unit *from, u32 count) {
#pragma unroll 1
    for (u32 first = threadIdx.x; first < count; first += DEPTH * blockDim.x) {
        Unit held[DEPTH];
#pragma unroll
        for (u32 slot = 0, at = first; slot < DEPTH; slot++, at += blockDim.x) {
            if (at < count) held[slot] = __ldcg(from + at);
        }
#pragma unroll
        for (u32 slot = 0, at = first; slot < DEPTH; slot++, at += blockDim.x) {
            if (at < count) __stcg(to + at, held[slot]);
        }
    }
}

// Copies whole units where `to` is aligned, and single bytes before and after those.
template <class Unit> __device__ void copy_aligned(u8 *to, const u8 *from, u32 bytes) {
    u32 head = least(bytes, -(u64)to % sizeof(Unit)), count = (bytes - head) / sizeof(Unit);
    u32 tail = head + count * sizeof(Unit);
    copy_units((Unit *)(to + head), (const Unit *)(from + head), count);
#pragma unroll 1
    for (u32 index = threadIdx.x; index < head + bytes - tail; index += blockDim.x) {
        u32 at = index < head ? index : index - head + tail;
        __stcg(to + at, __ldcg(from + at));
    }
}

// Copies with all threads of the block, in the widest units that suit both addresses.
__device__ void copy(u8 *to, const u8 *from, u32 bytes) {
    u64 skew = (u64)to ^ (u64)from;
    if (skew % 16 == 0) copy_aligned<uint4>(to, from, bytes);
    else if (skew % 4 == 0) copy_aligned<u32>(to, from, bytes);
    else copy_units(to, from, bytes);
}
