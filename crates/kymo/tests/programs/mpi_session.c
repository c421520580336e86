// A program of MPI 4 that has a session and no world. It mixes plain and large-count calls.
#include <mpi.h>

#include "tally.h"

// Kymo shows a large-count call under the plain name.
#define LARGE(function, bytes, ...) (tally(#function, bytes), function##_c(__VA_ARGS__))

static int (*volatile send_by_pointer)(const void *, int, MPI_Datatype, int, int, MPI_Comm) = MPI_Send;

int main(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm all, reversed, alone;
    int rank, out[10] = {0}, in[10];
    CALL(MPI_Session_init, 0, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    CALL(MPI_Comm_create_from_group, 0, group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &all);
    MPI_Comm_rank(all, &rank);
    CALL(MPI_Comm_split, 0, all, 0, -rank, &reversed);
    if (rank == 0) {
        LARGE(MPI_Send, 4, out, 1, MPI_INT, 0, 1, reversed);
        CALL(MPI_Send, 8, out, 2, MPI_INT, 0, 1, reversed);
        tally("MPI_Send", 12), send_by_pointer(out, 3, MPI_INT, 0, 1, reversed);
    } else {
        CALL(MPI_Recv, 4, in, 10, MPI_INT, 1, 1, reversed, MPI_STATUS_IGNORE);
        LARGE(MPI_Recv, 8, in, 10, MPI_INT, 1, 1, reversed, MPI_STATUS_IGNORE);
        LARGE(MPI_Recv, 12, in, 10, MPI_INT, 1, 1, reversed, MPI_STATUS_IGNORE);
    }
    // A count beyond 32 bits. With no other rank, the buffer is not read.
    CALL(MPI_Comm_split, 0, all, rank, 0, &alone);
    LARGE(MPI_Bcast, 5000000000, out, 5000000000, MPI_BYTE, 0, alone);
    MPI_Comm_free(&alone), MPI_Comm_free(&reversed), MPI_Comm_free(&all), MPI_Group_free(&group);
    CALL(MPI_Session_finalize, 0, &session);
    store_tallies();
}
