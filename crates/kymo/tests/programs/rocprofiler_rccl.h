// RCCL's calls, for the stand-in for librocprofiler-sdk. A script's line is `rccl`, a function, and the fields
// that are listed below. Communicators are numbers, elements are floats, and calls take place as they are played.

enum { FLOAT = 7, RCCL_KERNEL = 6 };

static void notify_rccl(const char *function, int phase, R(callback_tracing_rccl_api_data) *data, R(user_data) *slot) {
    arguments = (char *[]){NULL};
    notify("RCCL_API", function, 0, phase, data, slot);
}

static void launch_rccl_kernel(void) {
    static uint64_t correlation = 3000;
    uint64_t now;
    char call[100], kernel[200];
    rocprofiler_get_timestamp(&now), now -= origin, correlation++;
    sprintf(call, "call|%lu|%lu|%lu|HIP_RUNTIME_API|hipExtLaunchKernel", correlation, now, now + 10);
    sprintf(kernel, "dispatch|%lu|%lu|%lu|72|9|%d|%lu|0|0|1|1|1|1|1|1", correlation, now + 20, now + 900, RCCL_KERNEL, correlation);
    take_line(call, play_call), take_line(kernel, dispatch);
}

#define CALLS(function) (!strcmp(fields[1], #function))
#define COMMUNICATOR(index) (ncclComm_t) N(index)
#define SET(function, ...) if (CALLS(function)) data.args.function = (typeof(data.args.function)){__VA_ARGS__}

static void play_rccl(char **fields) {
    // How deep the thread is in groups, and in calls that RCCL makes itself.
    static int depth;
    R(callback_tracing_rccl_api_data) data = {sizeof data};
    R(user_data) slot = {0};
    ncclComm_t made[2];
    // communicator|count, and then the root or the peer
    SET(ncclAllReduce, .comm = COMMUNICATOR(2), .count = N(3), .datatype = FLOAT);
    SET(ncclAllGather, .comm = COMMUNICATOR(2), .sendcount = N(3), .datatype = FLOAT);
    SET(ncclBroadcast, .comm = COMMUNICATOR(2), .count = N(3), .datatype = FLOAT, .root = N(4));
    SET(ncclReduce, .comm = COMMUNICATOR(2), .count = N(3), .datatype = FLOAT, .root = N(4));
    SET(ncclSend, .comm = COMMUNICATOR(2), .count = N(3), .datatype = FLOAT, .peer = N(4));
    SET(ncclRecv, .comm = COMMUNICATOR(2), .count = N(3), .datatype = FLOAT, .peer = N(4));
    // communicator, and the count for each rank
    SET(ncclAllToAllv, .comm = COMMUNICATOR(2), .datatype = FLOAT);
    // new communicator|unique id|rank|size
    SET(ncclCommInitRank, .newcomm = made, .myrank = N(4), .nranks = N(5));
    if (CALLS(ncclCommInitRank)) made[0] = COMMUNICATOR(2), strcpy(data.args.ncclCommInitRank.commId.internal + 100, fields[3]);
    // both new communicators
    SET(ncclCommInitAll, .comms = made, .ndev = 2);
    if (CALLS(ncclCommInitAll)) made[0] = COMMUNICATOR(2), made[1] = COMMUNICATOR(3);
    // parent|new communicator|colour|key
    SET(ncclCommSplit, .comm = COMMUNICATOR(2), .newcomm = made, .color = N(4), .key = N(5));
    if (CALLS(ncclCommSplit)) made[0] = COMMUNICATOR(3);
    SET(ncclCommDestroy, .comm = COMMUNICATOR(2));

    notify_rccl(fields[1], ROCPROFILER_CALLBACK_PHASE_ENTER, &data, &slot);
    depth += CALLS(ncclGroupStart) - CALLS(ncclGroupEnd);
    for (char **count = fields + 3; CALLS(ncclAllToAllv) && *count; count++)
        depth++, play_rccl((char *[]){"rccl", "ncclSend", fields[2], *count, "0"}), depth--;
    if (depth == 0 && strncmp(fields[1], "ncclComm", 8)) launch_rccl_kernel();
    notify_rccl(fields[1], ROCPROFILER_CALLBACK_PHASE_EXIT, &data, &slot);
}
