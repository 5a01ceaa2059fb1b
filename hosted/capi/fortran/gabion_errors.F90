! Failures. A call stores its status in its optional `stat`. Without one, a failure stops the
! program.
module gabion_errors
  use, intrinsic :: iso_c_binding, only: c_char, c_f_pointer, c_int, c_null_char, c_ptr, c_size_t
  use gabion_c, only: gabion_fail, gabion_last_error, status_ok
  implicit none (type, external)
  private
  public :: gabion_message, c_string, check, refusal

  interface
    integer(c_size_t) function strlen(text) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: text
    end function strlen
  end interface

contains

  ! The message of this thread's last failure.
  function gabion_message() result(message)
    character(len=:), allocatable :: message
    character(kind=c_char), pointer :: letters(:)

    call c_f_pointer(gabion_last_error(), letters, [strlen(gabion_last_error())])
    allocate (character(len=size(letters)) :: message)
    message = transfer(letters, message)
  end function gabion_message

  ! `text` without its trailing blanks, as C wants it.
  pure function c_string(text)
    character(len=*), intent(in) :: text
    character(kind=c_char, len=len_trim(text) + 1) :: c_string

    c_string = trim(text)//c_null_char
  end function c_string

  ! Makes `problem` this thread's last failure, and returns its status.
  integer(c_int) function refusal(problem)
    character(len=*), intent(in) :: problem

    refusal = gabion_fail(c_string(problem))
  end function refusal

  subroutine check(status, stat)
    integer(c_int), intent(in) :: status
    integer, intent(out), optional :: stat
    character(len=:), allocatable :: message

    if (present(stat)) then
      stat = status
    else if (status /= status_ok) then
      message = "gabion: "//gabion_message()
      error stop message
    end if
  end subroutine check
end module gabion_errors
