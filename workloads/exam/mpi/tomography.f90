! Reconstructs an image from rays, which the ranks share. Each iteration sums their corrections.
!
! Fault: `sum_corrections` reduces one pixel at a time. With `repaired`, it reduces the whole image
! in one call.
module reconstruction
  use mpi_f08
  implicit none
  integer, parameter :: pixels = 8000, rays = 25, iterations = 450
contains
  subroutine back_project(image, corrections, rank)
    real(8), intent(in) :: image(pixels)
    real(8), intent(out) :: corrections(pixels)
    integer, intent(in) :: rank
    integer :: ray, pixel
    corrections = 0
    do ray = rank * rays + 1, (rank + 1) * rays
      do pixel = 1, pixels
        corrections(pixel) = corrections(pixel) + sin(1d-3 * ray * pixel - image(pixel))
      end do
    end do
  end subroutine

  subroutine sum_corrections(corrections, sums, repaired)
    real(8), intent(in) :: corrections(pixels)
    real(8), intent(out) :: sums(pixels)
    logical, intent(in) :: repaired
    integer :: pixel
    if (repaired) then
      call MPI_Allreduce(corrections, sums, pixels, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
      return
    end if
    do pixel = 1, pixels
      call MPI_Allreduce(corrections(pixel), sums(pixel), 1, MPI_DOUBLE_PRECISION, MPI_SUM, &
                         MPI_COMM_WORLD)
    end do
  end subroutine
end module

program tomography
  use reconstruction
  implicit none
  real(8) :: image(pixels) = 0, corrections(pixels), sums(pixels)
  integer :: rank, iteration
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  do iteration = 1, iterations
    call back_project(image, corrections, rank)
    call sum_corrections(corrections, sums, command_argument_count() > 0)
    image = image + 1d-3 * sums
  end do
  if (rank == 0) print *, "brightness", sum(image)
  call MPI_Finalize()
end program
