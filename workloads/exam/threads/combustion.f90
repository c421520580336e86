! Solves a reaction and diffusion problem on a plate, with OpenMP.
!
! Fault: `react` runs on one thread between the parallel loops. With `repaired`, it is parallel too.
module plate
  implicit none
  integer, parameter :: n = 400
contains
  subroutine diffuse(from, to)
    real(8), intent(in) :: from(n, n)
    real(8), intent(inout) :: to(n, n)
    integer :: i, j
    !$omp parallel do
    do j = 2, n - 1
      do i = 2, n - 1
        to(i, j) = 0.25d0 * (from(i - 1, j) + from(i + 1, j) + from(i, j - 1) + from(i, j + 1))
      end do
    end do
  end subroutine

  subroutine react(temperature, is_parallel)
    real(8), intent(inout) :: temperature(n, n)
    logical, intent(in) :: is_parallel
    integer :: i, j
    !$omp parallel do if (is_parallel)
    do j = 2, n - 1
      do i = 2, n - 1
        temperature(i, j) = temperature(i, j) + 1d-3 * temperature(i, j)**0.7d0 * exp(-2 / temperature(i, j))
      end do
    end do
  end subroutine
end module

program combustion
  use plate
  implicit none
  real(8), allocatable :: temperature(:, :), scratch(:, :)
  character(16) :: argument
  integer :: step, sweep

  call get_command_argument(1, argument)
  allocate (temperature(n, n), scratch(n, n), source=1.5d0)
  do step = 1, 550
    do sweep = 1, 6
      call diffuse(temperature, scratch)
      call diffuse(scratch, temperature)
    end do
    call react(temperature, argument == 'repaired')
  end do
  print *, sum(temperature) / n**2
end program
