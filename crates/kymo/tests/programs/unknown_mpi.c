// A stand-in for an MPI with a binary interface of its own, and with -DPROGRAM, its user.
int MPI_Barrier(char communicator);
#ifdef PROGRAM
int main(void) { return MPI_Barrier('w'); }
#else
int MPI_Barrier(char communicator) { return communicator != 'w'; }
#endif
