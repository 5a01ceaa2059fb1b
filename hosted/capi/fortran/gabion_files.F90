! Parallel files. An offset counts bytes from 0.
module gabion_files
  use, intrinsic :: iso_c_binding, only: c_int, c_int64_t, c_null_ptr, c_ptr, c_sizeof
  use gabion_arrays, only: array_view, bytes_of, find_array
  use gabion_c, only: c_file_options, close_keep, close_sync, gabion_file_close, gabion_file_open, &
    gabion_file_read, gabion_file_set_size, gabion_file_size, gabion_file_sync, gabion_file_write, &
    open_create, open_create_set, open_read, open_update, status_ok
  use gabion_errors, only: c_string, check, refusal
  use gabion_worlds, only: gabion_world
  implicit none (type, external)
  private
  public :: gabion_file

  ! GABION_PLACE_DIRECT of gabion.h.
  integer, parameter :: place_direct = 4

  ! A plain file or a striped set that all ranks have open. `open`, `create` and `close` are
  ! collective. With `direct`, each rank does its own I/O, and so never waits for another.
  type :: gabion_file
    ! The `gabion_file *` of gabion.h.
    type(c_ptr) :: handle = c_null_ptr
  contains
    procedure :: open, create, close, read, write, bytes, resize, sync
  end type gabion_file

contains

  logical function is_set(flag)
    logical, intent(in), optional :: flag

    is_set = .false.
    if (present(flag)) is_set = flag
  end function is_set

  type(c_file_options) function options_for(direct) result(options)
    logical, intent(in), optional :: direct

    options%size = c_sizeof(options)
    if (is_set(direct)) options%placement = place_direct
  end function options_for

  ! Opens a plain file or a set, for reading unless it is `writable`.
  subroutine open(self, world, path, writable, direct, stat)
    class(gabion_file), intent(out) :: self
    type(gabion_world), intent(in) :: world
    character(len=*), intent(in) :: path
    logical, intent(in), optional :: writable, direct
    integer, intent(out), optional :: stat
    integer(c_int) :: mode

    mode = merge(open_update, open_read, is_set(writable))
    call check(gabion_file_open(world%handle, c_string(path), mode, options_for(direct), &
                                self%handle), stat)
  end subroutine open

  ! Starts a file that replaces `path` when it is closed. With `subfiles` or `stripe_bytes` it is a
  ! set.
  subroutine create(self, world, path, subfiles, stripe_bytes, direct, stat)
    class(gabion_file), intent(out) :: self
    type(gabion_world), intent(in) :: world
    character(len=*), intent(in) :: path
    integer, intent(in), optional :: subfiles
    integer(c_int64_t), intent(in), optional :: stripe_bytes
    logical, intent(in), optional :: direct
    integer, intent(out), optional :: stat
    type(c_file_options) :: options
    integer(c_int) :: mode

    options = options_for(direct)
    if (present(subfiles)) options%subfile_count = subfiles
    if (present(stripe_bytes)) options%stripe_bytes = stripe_bytes
    if (options%subfile_count < 0 .or. options%stripe_bytes < 0) then
      call check(refusal("`subfiles` and `stripe_bytes` must not be negative"), stat)
      return
    end if
    mode = merge(open_create_set, open_create, present(subfiles) .or. present(stripe_bytes))
    call check(gabion_file_open(world%handle, c_string(path), mode, options, self%handle), stat)
  end subroutine create

  ! With `sync`, the bytes and the name are on the medium when it returns.
  subroutine close(self, sync, stat)
    class(gabion_file), intent(inout) :: self
    logical, intent(in), optional :: sync
    integer, intent(out), optional :: stat

    call check(gabion_file_close(self%handle, merge(close_sync, close_keep, is_set(sync))), stat)
    self%handle = c_null_ptr
  end subroutine close

  ! Fills `values` from `offset` on. What lies past the end reads as zeros.
  subroutine read(self, offset, values, stat)
    class(gabion_file), intent(in) :: self
    integer(c_int64_t), intent(in) :: offset
    type(*), intent(inout), contiguous, target :: values(..)
    integer, intent(out), optional :: stat
    type(array_view) :: view
    integer(c_int) :: status

    status = find_array(values, view)
    if (status == status_ok) then
      status = gabion_file_read(self%handle, offset, view%data, bytes_of(view))
    end if
    call check(status, stat)
  end subroutine read

  subroutine write(self, offset, values, stat)
    class(gabion_file), intent(in) :: self
    integer(c_int64_t), intent(in) :: offset
    type(*), intent(in), contiguous, target :: values(..)
    integer, intent(out), optional :: stat
    type(array_view) :: view
    integer(c_int) :: status

    status = find_array(values, view)
    if (status == status_ok) then
      status = gabion_file_write(self%handle, offset, view%data, bytes_of(view))
    end if
    call check(status, stat)
  end subroutine write

  ! The file's length.
  integer(c_int64_t) function bytes(self, stat)
    class(gabion_file), intent(in) :: self
    integer, intent(out), optional :: stat
    integer(c_int64_t) :: length

    length = 0
    call check(gabion_file_size(self%handle, length), stat)
    bytes = length
  end function bytes

  ! Cuts the file, or extends it with zeros.
  subroutine resize(self, length, stat)
    class(gabion_file), intent(in) :: self
    integer(c_int64_t), intent(in) :: length
    integer, intent(out), optional :: stat

    call check(gabion_file_set_size(self%handle, length), stat)
  end subroutine resize

  subroutine sync(self, stat)
    class(gabion_file), intent(in) :: self
    integer, intent(out), optional :: stat

    call check(gabion_file_sync(self%handle), stat)
  end subroutine sync
end module gabion_files
