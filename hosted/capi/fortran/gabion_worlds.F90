! Worlds, and their collective calls. Ranks count from 0, as in MPI.
module gabion_worlds
  use, intrinsic :: iso_c_binding, only: c_int, c_int32_t, c_null_ptr, c_ptr
#ifdef GABION_HAS_MPI
  use mpi_f08, only: mpi_comm
#endif
  use gabion_arrays, only: array_view, bytes_of, find_array
  use gabion_c, only: gabion_world_abort, gabion_world_adopt_fortran, gabion_world_all_gather, &
    gabion_world_all_reduce, gabion_world_barrier, gabion_world_broadcast, gabion_world_close, &
    gabion_world_create, gabion_world_rank, gabion_world_rank_count, status_ok
  use gabion_errors, only: c_string, check, refusal
  implicit none (type, external)
  private
  public :: gabion_world, gabion_sum, gabion_min, gabion_max

  ! The operations of `all_reduce`.
  integer, parameter :: gabion_sum = 1, gabion_min = 2, gabion_max = 3

  ! One rank's handle on all ranks. All its subroutines but `abort` are collective.
  type :: gabion_world
    ! The `gabion_world *` of gabion.h.
    type(c_ptr) :: handle = c_null_ptr
  contains
    procedure :: create, close, rank_count, barrier, abort
    procedure :: rank => own_rank
    procedure :: all_reduce, broadcast, all_gather
    procedure, private :: adopt_integer
    generic :: adopt => adopt_integer
#ifdef GABION_HAS_MPI
    procedure, private :: adopt_f08
    generic :: adopt => adopt_f08
#endif
  end type gabion_world

contains

  ! Joins the MPI job that started this process, or else makes a world of one rank.
  subroutine create(self, stat)
    class(gabion_world), intent(out) :: self
    integer, intent(out), optional :: stat

    call check(gabion_world_create(c_null_ptr, self%handle), stat)
  end subroutine create

  ! Makes a world of the ranks of `comm`. It must be closed before MPI_Finalize.
  subroutine adopt_integer(self, comm, stat)
    class(gabion_world), intent(out) :: self
    integer, intent(in) :: comm
    integer, intent(out), optional :: stat

    call check(gabion_world_adopt_fortran(comm, c_null_ptr, self%handle), stat)
  end subroutine adopt_integer

#ifdef GABION_HAS_MPI
  subroutine adopt_f08(self, comm, stat)
    class(gabion_world), intent(out) :: self
    type(mpi_comm), intent(in) :: comm
    integer, intent(out), optional :: stat

    call self%adopt(comm%mpi_val, stat)
  end subroutine adopt_f08
#endif

  subroutine close(self, stat)
    class(gabion_world), intent(inout) :: self
    integer, intent(out), optional :: stat

    call check(gabion_world_close(self%handle), stat)
    self%handle = c_null_ptr
  end subroutine close

  integer function own_rank(self)
    class(gabion_world), intent(in) :: self
    integer(c_int32_t) :: own

    call check(gabion_world_rank(self%handle, own))
    own_rank = own
  end function own_rank

  integer function rank_count(self)
    class(gabion_world), intent(in) :: self
    integer(c_int32_t) :: count

    call check(gabion_world_rank_count(self%handle, count))
    rank_count = count
  end function rank_count

  subroutine barrier(self, stat)
    class(gabion_world), intent(in) :: self
    integer, intent(out), optional :: stat

    call check(gabion_world_barrier(self%handle), stat)
  end subroutine barrier

  ! Ends the world: every rank's calls fail with `message`.
  subroutine abort(self, message)
    class(gabion_world), intent(in) :: self
    character(len=*), intent(in) :: message

    call check(gabion_world_abort(self%handle, c_string(message)))
  end subroutine abort

  ! Replaces integers or reals by their combination over all ranks.
  subroutine all_reduce(self, values, operation, stat)
    class(gabion_world), intent(in) :: self
    type(*), intent(inout), contiguous, target :: values(..)
    integer, intent(in) :: operation
    integer, intent(out), optional :: stat
    type(array_view) :: view
    integer(c_int) :: status

    status = find_array(values, view)
    if (status == status_ok .and. view%value_type == 0) then
      status = refusal("only integers and reals of up to 8 bytes can be combined")
    end if
    if (status == status_ok) then
      status = gabion_world_all_reduce(self%handle, view%data, view%count, view%value_type, &
                                       operation)
    end if
    call check(status, stat)
  end subroutine all_reduce

  ! Replaces `values` by those of the rank `root`.
  subroutine broadcast(self, values, root, stat)
    class(gabion_world), intent(in) :: self
    type(*), intent(inout), contiguous, target :: values(..)
    integer, intent(in) :: root
    integer, intent(out), optional :: stat
    type(array_view) :: view
    integer(c_int) :: status

    status = find_array(values, view)
    if (status == status_ok) then
      status = gabion_world_broadcast(self%handle, root, view%data, bytes_of(view))
    end if
    call check(status, stat)
  end subroutine broadcast

  ! Fills `gathered` with every rank's `own` values, in rank order.
  subroutine all_gather(self, own, gathered, stat)
    class(gabion_world), intent(in) :: self
    type(*), intent(in), contiguous, target :: own(..)
    type(*), intent(inout), contiguous, target :: gathered(..)
    integer, intent(out), optional :: stat
    type(array_view) :: from, to
    integer(c_int) :: status

    status = find_array(own, from)
    if (status == status_ok) status = find_array(gathered, to)
    if (status == status_ok .and. &
        (from%value_type /= to%value_type .or. from%value_bytes /= to%value_bytes)) then
      status = refusal("the two arrays of a gather have different types")
    end if
    if (status == status_ok) then
      status = gabion_world_all_gather(self%handle, from%data, bytes_of(from), to%data, &
                                       bytes_of(to))
    end if
    call check(status, stat)
  end subroutine all_gather
end module gabion_worlds
