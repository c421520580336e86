// Every family of MPI's calls, around a ring of ranks. It prints what has arrived.
#include <mpi.h>

#include "tally.h"

#define WORLD MPI_COMM_WORLD
#define MANY 40
static int rank, size, next, last, out[1000], in[1000];
static long sum;

static void messages(void) {
    MPI_Request requests[2 * MANY];
    MPI_Status status;
    MPI_Message message;
    int flag = 0, index, count;
    for (int turn = 0; turn < 2; turn++) {
        if (rank % 2 == turn) CALL(MPI_Send, 400, out, 100, MPI_INT, next, 1, WORLD);
        // What has come counts, and not the room for it.
        else CALL(MPI_Recv, 400, in, 1000, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, MPI_STATUS_IGNORE);
    }
    CALL(MPI_Send, 0, out, 100, MPI_INT, MPI_PROC_NULL, 1, WORLD);
    CALL(MPI_Sendrecv, 80, out, 10, MPI_INT, next, 2, in, 20, MPI_INT, last, 2, WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    sum += count + status.MPI_SOURCE + in[3];

    for (int i = 0; i < MANY; i++) {
        CALL(MPI_Irecv, 0, in + i, 1, MPI_INT, last, 3, WORLD, requests + i);
        CALL(MPI_Isend, 4, out + i, 1, MPI_INT, next, 3, WORLD, requests + MANY + i);
    }
    CALL(MPI_Waitall, 4 * MANY, 2 * MANY, requests, MPI_STATUSES_IGNORE);

    CALL(MPI_Irecv, 0, in, 7, MPI_INT, last, 4, WORLD, requests);
    for (int i = 0; i < 500; i++) CALL(MPI_Test, 0, requests, &flag, MPI_STATUS_IGNORE);
    CALL(MPI_Barrier, 0, WORLD);
    CALL(MPI_Ssend, 28, out, 7, MPI_INT, next, 4, WORLD);
    while (!flag) MPI_Testany(1, requests, &index, &flag, &status), tally("MPI_Testany", flag ? 28 : 0);

    CALL(MPI_Recv_init, 0, in, 5, MPI_INT, last, 5, WORLD, requests);
    CALL(MPI_Send_init, 0, out, 5, MPI_INT, next, 5, WORLD, requests + 1);
    for (int i = 0; i < 3; i++) {
        CALL(MPI_Startall, 20, 2, requests);
        CALL(MPI_Wait, 20, requests, MPI_STATUS_IGNORE);
        CALL(MPI_Wait, 0, requests + 1, MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < 2; i++) CALL(MPI_Request_free, 0, requests + i);

    CALL(MPI_Irecv, 0, in, 1, MPI_INT, last, 99, WORLD, requests);
    CALL(MPI_Cancel, 0, requests);
    CALL(MPI_Wait, 0, requests, MPI_STATUS_IGNORE);

    CALL(MPI_Isend, 12, out, 3, MPI_INT, next, 6, WORLD, requests);
    CALL(MPI_Mprobe, 12, last, 6, WORLD, &message, MPI_STATUS_IGNORE);
    CALL(MPI_Mrecv, 0, in, 3, MPI_INT, &message, MPI_STATUS_IGNORE);
    CALL(MPI_Waitany, 0, 1, requests, &index, MPI_STATUS_IGNORE);
}

// Peers are told as the world's ranks, and a type counts without its holes.
static void reversed_with_holes(void) {
    MPI_Comm reversed;
    MPI_Datatype strided;
    CALL(MPI_Comm_split, 0, WORLD, 0, -rank, &reversed);
    MPI_Type_vector(3, 2, 5, MPI_INT, &strided);
    CALL(MPI_Type_commit, 0, &strided);
    CALL(MPI_Sendrecv_replace, 48, out, 1, strided, size - 1 - next, 7, size - 1 - last, 7, reversed, MPI_STATUS_IGNORE);
    CALL(MPI_Type_free, 0, &strided);
    CALL(MPI_Comm_free, 0, &reversed);
    sum += out[5];
}

static void collectives(void) {
    int counts[4] = {1, 2, 3, 4}, places[4] = {0, 10, 20, 30}, own[4] = {rank + 1, rank + 1, rank + 1, rank + 1};
    MPI_Request request;
    CALL(MPI_Bcast, 64, in, 8, MPI_DOUBLE, 0, WORLD);
    CALL(MPI_Allreduce, 12, out, in, 3, MPI_INT, MPI_SUM, WORLD);
    sum += in[2];
    CALL(MPI_Reduce, 20, out, in, 5, MPI_INT, MPI_MAX, 1, WORLD);
    CALL(MPI_Allgather, 8, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 2, MPI_INT, WORLD);
    // Only the root has these arrays.
    CALL(MPI_Gatherv, 4 * (rank + 1), out, rank + 1, MPI_INT, in, rank ? NULL : counts, rank ? NULL : places, MPI_INT, 0, WORLD);
    CALL(MPI_Scatter, 24, out, 6, MPI_INT, in, 6, MPI_INT, 0, WORLD);
    CALL(MPI_Alltoall, 8 * size, out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
    CALL(MPI_Alltoallv, 2 * size * (size + 1), out, counts, places, MPI_INT, in, own, places, MPI_INT, WORLD);
    CALL(MPI_Iallreduce, 4, out, in, 1, MPI_INT, MPI_SUM, WORLD, &request);
    CALL(MPI_Wait, 0, &request, MPI_STATUS_IGNORE);
}

static void windows_and_files(void) {
    MPI_Win window;
    MPI_File file;
    int *shared;
    CALL(MPI_Win_allocate, 0, 400, 4, MPI_INFO_NULL, WORLD, &shared, &window);
    memset(shared, 0, 400);
    CALL(MPI_Win_fence, 0, 0, window);
    CALL(MPI_Put, 36, out, 9, MPI_INT, next, 0, 9, MPI_INT, window);
    CALL(MPI_Accumulate, 8, out, 2, MPI_INT, next, 20, 2, MPI_INT, MPI_SUM, window);
    CALL(MPI_Get, 16, in, 4, MPI_INT, last, 40, 4, MPI_INT, window);
    CALL(MPI_Win_fence, 0, 0, window);
    sum += shared[8];
    CALL(MPI_Win_free, 0, &window);

    CALL(MPI_File_open, 0, WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    CALL(MPI_File_write_at_all, 200, file, rank * 200, out, 50, MPI_INT, MPI_STATUS_IGNORE);
    // Another rank may have written on its behalf.
    CALL(MPI_File_sync, 0, file), CALL(MPI_Barrier, 0, WORLD), CALL(MPI_File_sync, 0, file);
    CALL(MPI_File_read_at, 100, file, rank * 200, in, 25, MPI_INT, MPI_STATUS_IGNORE);
    CALL(MPI_File_close, 0, &file);
    sum += in[24];
}

int main(int argc, char **argv) {
    int level;
    if (argc > 1) CALL(MPI_Init_thread, 0, &argc, &argv, MPI_THREAD_MULTIPLE, &level);
    else CALL(MPI_Init, 0, &argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    next = (rank + 1) % size, last = (rank + size - 1) % size;
    for (int i = 0; i < 1000; i++) out[i] = rank * 1000 + i;
    messages(), reversed_with_holes(), collectives(), windows_and_files();
    CALL(MPI_Allreduce, 8, MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, WORLD);
    if (rank == 0) printf("%ld\n", sum);
    tally("MPI_Finalize", 0), MPI_Finalize();
    store_tallies();
}
