! Where a scalar, or an array of any type and rank, lies in memory.
module gabion_arrays
  use, intrinsic :: iso_c_binding, only: c_int, c_int32_t, c_int64_t, c_null_ptr, c_ptr, c_size_t
  use gabion_c, only: status_ok
  use gabion_errors, only: refusal
  implicit none (type, external)
  private
  public :: array_view, bytes_of, find_array

  type, bind(c) :: array_view
    type(c_ptr) :: data = c_null_ptr
    integer(c_int64_t) :: count = 0
    integer(c_size_t) :: value_bytes = 0
    ! A GABION_VALUE_ constant, or 0 if the values are no integers or reals of a C kind.
    integer(c_int32_t) :: value_type = 0
    integer(c_int) :: is_contiguous = 1
  end type array_view

  interface
    subroutine gabion_fortran_describe(array, view) bind(c)
      import
      implicit none (type, external)
      type(*), intent(in), target :: array(..)
      type(array_view), intent(out) :: view
    end subroutine gabion_fortran_describe
  end interface

contains

  integer(c_int) function find_array(array, view) result(status)
    type(*), intent(in), target :: array(..)
    type(array_view), intent(out) :: view

    call gabion_fortran_describe(array, view)
    if (view%count < 0) then
      status = refusal("an array of assumed size has no length; pass a section of it")
    else if (view%is_contiguous == 0) then
      status = refusal("the array is not contiguous")
    else
      status = status_ok
    end if
  end function find_array

  pure integer(c_size_t) function bytes_of(view)
    type(array_view), intent(in) :: view

    bytes_of = view%count*view%value_bytes
  end function bytes_of
end module gabion_arrays
