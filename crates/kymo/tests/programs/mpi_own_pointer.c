// A program in a library, whose constructor replaces a pointer to MPI_Barrier. It fails if that is undone.
#include <mpi.h>

static int (*volatile barrier)(MPI_Comm) = MPI_Barrier;
static int own_calls;

static int own_barrier(MPI_Comm communicator) {
    own_calls++;
    return MPI_Barrier(communicator);
}

__attribute__((constructor)) static void choose_barrier(void) { barrier = own_barrier; }

int main(void) {
    MPI_Init(0, 0);
    barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return own_calls != 1;
}
