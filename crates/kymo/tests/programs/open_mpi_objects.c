// Linked beside MPICH's libmpi_abi, it stands in for Open MPI 6's, which has Open MPI's native objects too.
char ompi_mpi_comm_world[8], ompi_mpi_comm_null[8], ompi_request_null[8], ompi_mpi_datatype_null[8];
