! Three messages around a ring, and a reduction, through the module that MODULE names.
program ring
  use MODULE
  implicit none
  integer :: rank, ranks, step, error
  double precision :: sent(10), received(10)
#ifdef TYPED
  type(MPI_Request) :: request
#else
  integer :: request
#endif
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  sent = rank
  do step = 1, 3
    call MPI_Irecv(received, 10, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, request, error)
    call MPI_Send(sent, 10, MPI_DOUBLE_PRECISION, mod(rank + 1, ranks), 1, MPI_COMM_WORLD, error)
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  end do
  call MPI_Allreduce(MPI_IN_PLACE, received, 2, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  if (rank == 0) print '(i0)', nint(received(1))
  call MPI_Finalize(error)
end program
