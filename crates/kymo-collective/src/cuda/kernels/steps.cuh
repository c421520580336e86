// The kernel that runs a collective. It knows no algorithm: it interprets instructions that the host
// has made from each rank's schedule. layout.rs has the same structs, and explains their fields.
//
// A lane is one thread block of a rank. blockIdx.y is the rank, from the launch's first on, and
// blockIdx.x is the lane. A lane signals only to the same lane of other ranks. Each word has one
// writer, as PCIe has no atomics.

const u32 MAX_RANKS = 64, THREADS = 512;
// A message goes through a scratch buffer in pieces, of which a root may be SLOTS ahead.
const u32 PIECE_WORDS = 512, SLOTS = 4;

enum Action : u32 { END, NOTHING, STORE, PUBLISH, COLLECT };

// Waits for a signal from each of some ranks, acts, and signals to each of some.
struct alignas(16) Instruction {
    u64 awaits, signals;
    u8 *from, *to;
    u64 bytes;
    Action action;
    u32 is_from_input;
};

// The state of a lane, which other ranks write their signals and small messages to.
struct alignas(4096) Lane {
    // The GPU's time before and after the timed rounds.
    long long start, end;
    // How many pieces of low-latency messages the lane is done with.
    volatile u64 pieces;
    // Counts of signals, by peer.
    u64 sent[MAX_RANKS], awaited[MAX_RANKS];
    alignas(128) volatile u64 arrived[MAX_RANKS];
    // Each word has four bytes of data and, as the flag, the number of their piece.
    alignas(128) volatile u64 scratch[SLOTS][PIECE_WORDS][2];
};
static_assert(sizeof(Lane) == 36 << 10, "LANE_BYTES");

// Flags in the host's memory that make all waiting kernels give up.
struct Alarm {
    volatile u32 is_raised;
    // By rank: whether it has long waited for another, and whether another has for it.
    volatile u32 is_stuck[MAX_RANKS], is_missed[MAX_RANKS];
};

struct Launch {
    const Instruction *program;
    // The first lane of each rank.
    Lane *const *lanes;
    Alarm *alarm;
    u64 input_shift, output_shift;
    long long timeout;
    // The rounds after the first `untimed` are timed.
    u64 rounds, untimed;
    // Lanes whose stride is zero have one program, and a share of each action.
    u32 rank_stride, lane_stride;
    u32 first_rank, ranks, root;
};

// A block's copy of its counts, in shared memory.
// Each entry belongs to the thread that serves that peer, but all read `lanes`.
struct Peers {
    Lane *lanes[MAX_RANKS];
    u64 sent[MAX_RANKS], awaited[MAX_RANKS];
};

#define EACH_PEER _Pragma("unroll 1") for (u32 peer = threadIdx.x; peer < launch.ranks; peer += blockDim.x)

// The work of one block. Functions that return false have given up, and so has the whole block.
struct Block {
    const Launch &launch;
    Peers &peers;
    u32 rank;

    __device__ Lane &own() { return *peers.lanes[rank]; }

    // Spins in one thread until `is_done`, the timeout or the alarm. `peer` is the rank waited for.
    template <class Test> __device__ bool until(u32 peer, Test is_done) {
        long long start = 0;
        for (u32 tries = 1; !is_done(); tries++) {
            relax();
            // The clock and the host's memory are slow to read.
            if (tries % 1024) continue;
            if (!start) start = nanoseconds();
            long long waited = nanoseconds() - start;
            if (waited < launch.timeout && !launch.alarm->is_raised) continue;
            // A wait that began after the alarm says nothing of its cause.
            if (waited > launch.timeout / 2) {
                launch.alarm->is_stuck[rank] = 1;
                launch.alarm->is_missed[peer] = 1;
            }
            launch.alarm->is_raised = 1;
            return false;
        }
        return true;
    }

    __device__ bool await(u64 ranks) {
        bool is_well = true;
        EACH_PEER if (ranks >> peer & 1) {
            u64 wanted = ++peers.awaited[peer];
            volatile u64 &arrived = own().arrived[peer];
            is_well &= until(peer, [&] { return arrived >= wanted; });
            fence();
        }
        return __syncthreads_and(is_well);
    }

    __device__ void signal(u64 ranks) {
        __syncthreads();
        EACH_PEER if (ranks >> peer & 1) {
            fence();
            peers.lanes[peer]->arrived[rank] = ++peers.sent[peer];
        }
        // No thread begins to spin while another has a signal to send.
        __syncthreads();
    }

    // Writes one piece, whose number counts from 1, to every other rank's scratch buffer.
    __device__ bool publish(const u8 *from, u32 bytes, u64 piece) {
        bool is_well = true;
        EACH_PEER if (peer != rank) {
            is_well &= until(peer, [&] { return peers.lanes[peer]->pieces + SLOTS >= piece; });
        }
        if (!__syncthreads_and(is_well)) return false;
        for (u32 at = 8 * threadIdx.x; at < bytes; at += 8 * blockDim.x) {
            u64 word = load_word(from + at, bytes - at);
            for (u32 peer = 0; peer < launch.ranks; peer++) {
                if (peer == rank) continue;
                volatile u64 *line = peers.lanes[peer]->scratch[piece % SLOTS][at / 8];
                line[0] = piece << 32 | (u32)word;
                line[1] = piece << 32 | word >> 32;
            }
        }
        return true;
    }

    __device__ bool collect(u8 *to, u32 bytes, u64 piece) {
        bool is_well = true;
        for (u32 at = 8 * threadIdx.x; at < bytes && is_well; at += 8 * blockDim.x) {
            volatile u64 *line = own().scratch[piece % SLOTS][at / 8];
            u64 low, high;
            is_well = until(launch.root, [&] {
                low = line[0], high = line[1];
                return low >> 32 == (u32)piece && high >> 32 == (u32)piece;
            });
            if (is_well) store_word(to + at, bytes - at, high << 32 | (u32)low);
        }
        return __syncthreads_and(is_well);
    }

    __device__ bool act(const Instruction &step, u64 &pieces) {
        u64 start = 0, bytes = step.bytes;
        if (!launch.lane_stride) {
            // Whole cache lines, and the same ones in every rank.
            u64 share = (bytes / gridDim.x / 128 + 1) * 128;
            start = least(bytes, share * blockIdx.x), bytes = least(bytes - start, share);
        }
        u8 *from = step.from + start + (step.is_from_input ? launch.input_shift : launch.output_shift);
        u8 *to = step.to + start + launch.output_shift;
        if (step.action == STORE) return copy(to, from, bytes), true;
        for (u64 at = 0; at < bytes; at += 8 * PIECE_WORDS) {
            u32 length = least(bytes - at, 8 * PIECE_WORDS);
            pieces++;
            bool is_well = step.action == PUBLISH ? publish(from + at, length, pieces)
                                                  : collect(to + at, length, pieces);
            if (!is_well) return false;
            if (threadIdx.x == 0) own().pieces = pieces;
        }
        return true;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 2) kymo_steps(const Launch launch) {
    __shared__ Peers peers;
    Block block = {launch, peers, launch.first_rank + blockIdx.y};
    // The counts stay on the GPU between launches, so that a graph can be launched again.
    Lane *own = launch.lanes[block.rank] + blockIdx.x;
    u64 pieces = own->pieces;
    EACH_PEER {
        peers.lanes[peer] = launch.lanes[peer] + blockIdx.x;
        peers.sent[peer] = own->sent[peer], peers.awaited[peer] = own->awaited[peer];
    }
    __syncthreads();
    for (u64 round = 0; round < launch.rounds; round++) {
        if (round == launch.untimed && threadIdx.x == 0) block.own().start = nanoseconds();
        u32 next = blockIdx.y * launch.rank_stride + blockIdx.x * launch.lane_stride;
        for (;; next++) {
            const Instruction step = launch.program[next];
            if (step.action == END) break;
            if (step.awaits && !block.await(step.awaits)) return;
            if (step.action != NOTHING && !block.act(step, pieces)) return;
            if (step.signals) block.signal(step.signals);
        }
    }
    if (launch.untimed < launch.rounds) {
        __syncthreads();
        if (threadIdx.x == 0) fence(), block.own().end = nanoseconds();
    }
    EACH_PEER {
        block.own().sent[peer] = peers.sent[peer], block.own().awaited[peer] = peers.awaited[peer];
    }
}

// Notes the time, around work that no single kernel does.
extern "C" __global__ void kymo_clock(long long *time) { *time = nanoseconds(); }
