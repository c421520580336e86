! Healthy: the ranks price an option by Monte Carlo, with as many paths each, and pool their results
! after every batch.
module paths
  implicit none
contains
  function mean_payoff(count) result(payoff)
    integer, intent(in) :: count
    real(8) :: payoff, price, shocks(50)
    integer :: path, week
    payoff = 0
    do path = 1, count
      call random_number(shocks)
      price = 100
      do week = 1, size(shocks)
        price = price * exp(0.1d0 * (shocks(week) - 0.5d0))
      end do
      payoff = payoff + max(price - 105, 0d0) / count
    end do
  end function
end module

program option_price
  use mpi
  use paths
  implicit none
  integer, parameter :: batches = 70
  real(8) :: pooled, total = 0
  integer :: rank, ranks, batch, error

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  do batch = 1, batches
    call MPI_Allreduce(mean_payoff(50000), pooled, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
    total = total + pooled
  end do
  if (rank == 0) print *, total / (batches * ranks)
  call MPI_Finalize(error)
end program
