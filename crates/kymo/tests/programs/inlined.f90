! The hot line is in a function that is inlined.
module solver
  private inner
contains
  real(8) function inner(x)
    real(8), value :: x
    inner = sqrt(x + 2) / (x + 3) ! hot
  end function

  subroutine outer(x)
    real(8) :: x
    do i = 1, 10000000
      x = inner(x)
    end do
  end subroutine
end module

subroutine legacy(x)
  use solver
  real(8) :: x
  call outer(x)
  x = x + 1
end subroutine

program inlined
  real(8) :: x
  x = command_argument_count()
  call legacy(x)
  print *, x
end program
