! A coupled model on two ranks, whose steps have an ocean phase and then a land phase.
!
! Fault: rank 0 has most of the ocean and rank 1 most of the land, so each is late in one phase.
! With `repaired`, each has half of both.
module physics
  implicit none
contains
  subroutine mix_ocean(columns)
    real(8), intent(inout) :: columns(:)
    integer :: level
    do level = 1, 20
      columns = sqrt(columns + 1 / (level + columns))
    end do
  end subroutine

  subroutine dry_soil(columns)
    real(8), intent(inout) :: columns(:)
    integer :: layer
    do layer = 1, 20
      columns = 1 / sqrt(columns + 0.1d0 * layer)
    end do
  end subroutine
end module

program climate
  use mpi
  use physics
  implicit none
  integer, parameter :: columns_per_rank = 100000
  real(8), allocatable :: ocean(:), land(:)
  real(8) :: vapour, runoff
  character(16) :: argument
  integer :: rank, ocean_columns, step, error

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call get_command_argument(1, argument)
  ocean_columns = merge(9, 1, rank == 0) * columns_per_rank / 10
  if (argument == 'repaired') ocean_columns = columns_per_rank / 2
  allocate (ocean(ocean_columns), land(columns_per_rank - ocean_columns), source=1d0)

  do step = 1, 120
    call mix_ocean(ocean)
    call MPI_Allreduce(sum(ocean), vapour, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    land = land + 1d-6 * vapour
    call dry_soil(land)
    call MPI_Allreduce(sum(land), runoff, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    ocean = ocean + 1d-6 * runoff
  end do
  if (rank == 0) print *, vapour, runoff
  call MPI_Finalize(error)
end program
