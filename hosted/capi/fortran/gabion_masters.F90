! The blocks of one rank: their grid, their halos, their arrays in a file, and their checkpoints.
module gabion_masters
  use, intrinsic :: iso_c_binding, only: c_char, c_double, c_f_pointer, c_funloc, c_funptr, c_int, &
    c_int32_t, c_int64_t, c_int8_t, c_loc, c_null_ptr, c_ptr, c_size_t, c_sizeof
  use gabion_arrays, only: array_view, bytes_of, find_array
  use gabion_blocks, only: find_field, gabion_block
  use gabion_c, only: c_array, c_field, c_grid, c_master_options, c_pass, gabion_bytes_free, &
    gabion_bytes_get, gabion_master_add_grid, gabion_master_all_reduce, gabion_master_checkpoint, &
    gabion_master_create, gabion_master_destroy, gabion_master_exchange, &
    gabion_master_finish_checkpoint, gabion_master_get, gabion_master_id_at, &
    gabion_master_local_count, gabion_master_read_array, gabion_master_restore, gabion_master_run, &
    gabion_master_start_checkpoint, gabion_master_write_array, max_axes, status_ok
  use gabion_callbacks, only: block_at, call_state, on_destroy, on_find, on_load, on_make, &
    on_measure, on_receive_halo, on_save, on_send_halo, on_sum, on_term, on_work, term_function, &
    work_procedure
  use gabion_errors, only: c_string, check, gabion_message, refusal
  use gabion_files, only: gabion_file
  use gabion_worlds, only: gabion_max, gabion_world
  implicit none (type, external)
  private
  public :: gabion_master

  ! The blocks of one rank. Every rank makes the same calls, but for `block_count` and `block`.
  type :: gabion_master
    ! The `gabion_master *` of gabion.h.
    type(c_ptr) :: handle = c_null_ptr
    type(gabion_world), private :: world
    type(call_state), pointer, private :: state => null()
  contains
    procedure :: create, destroy, add_grid, block_count, for_each, exchange_halo
    procedure :: write_array, read_array, checkpoint, start_checkpoint, finish_checkpoint, restore
    procedure :: block => local_block
    procedure :: sum => sum_blocks
  end type gabion_master

contains

  ! Starts a master whose blocks begin as copies of `mold`. What does not fit `memory_bytes` goes to
  ! `spill_dir`. With more `threads` than one, the procedures that run on blocks must be recursive.
  subroutine create(self, world, mold, memory_bytes, threads, spill_dir, stat)
    class(gabion_master), intent(out) :: self
    type(gabion_world), intent(in) :: world
    class(gabion_block), intent(in) :: mold
    integer(c_int64_t), intent(in), optional :: memory_bytes
    integer, intent(in), optional :: threads
    character(len=*), intent(in), optional :: spill_dir
    integer, intent(out), optional :: stat
    character(kind=c_char, len=:), allocatable, target :: folder
    type(c_master_options) :: options
    integer(c_int) :: status

    self%world = world
    allocate (self%state)
    allocate (self%state%mold, source=mold)
    options = c_master_options(size=c_sizeof(options), thread_count=1, user=c_loc(self%state))
    options%destroy = c_funloc(on_destroy)
    options%measure = c_funloc(on_measure)
    options%save = c_funloc(on_save)
    options%load = c_funloc(on_load)
    if (present(memory_bytes)) options%memory_bytes = memory_bytes
    if (present(threads)) options%thread_count = threads
    if (present(spill_dir)) then
      folder = c_string(spill_dir)
      options%spill_dir = c_loc(folder)
    end if
    if (options%memory_bytes < 0) then
      status = refusal("`memory_bytes` must not be negative")
    else
      status = gabion_master_create(world%handle, options, self%handle)
    end if
    if (status /= status_ok) deallocate (self%state)
    call check(status, stat)
  end subroutine create

  subroutine destroy(self, stat)
    class(gabion_master), intent(inout) :: self
    integer, intent(out), optional :: stat
    integer(c_int) :: status

    status = gabion_master_destroy(self%handle)
    if (status == status_ok) then
      self%handle = c_null_ptr
      deallocate (self%state)
    end if
    call check(status, stat)
  end subroutine destroy

  integer(c_int) function require_created(self) result(status)
    class(gabion_master), intent(in) :: self

    status = status_ok
    if (.not. associated(self%state)) status = refusal("the master has not been created")
  end function require_created

  ! Cuts a domain of `extents` points into `blocks` blocks, one for each rank by default. `ghosts`,
  ! `periodic` and `divisions` have an entry for each axis. The grid chooses a division that is 0.
  subroutine add_grid(self, extents, blocks, ghosts, periodic, divisions, stat)
    class(gabion_master), intent(inout) :: self
    integer, intent(in) :: extents(:)
    integer, intent(in), optional :: blocks, ghosts(:), divisions(:)
    logical, intent(in), optional :: periodic(:)
    integer, intent(out), optional :: stat
    type(c_grid) :: grid
    integer(c_int) :: status
    integer(c_int32_t) :: widths(max_axes)

    status = require_created(self)
    widths = 0
    call reverse(extents, widths)
    grid = c_grid(size=c_sizeof(grid), axis_count=size(extents), shape=widths)
    if (present(ghosts)) call reverse(ghosts, grid%ghosts)
    if (present(divisions)) call reverse(divisions, grid%divisions)
    if (present(periodic)) call reverse(merge(1, 0, periodic), grid%periodic)
    if (status == status_ok) then
      if (present(blocks)) then
        grid%block_count = blocks
      else if (any(grid%divisions(:size(extents)) == 0)) then
        grid%block_count = self%world%rank_count()
      end if
      self%state%axis_count = size(extents)
      if (grid%block_count < 0) status = refusal("`blocks` must not be negative")
    end if
    if (status == status_ok) then
      status = gabion_master_add_grid(self%handle, grid, c_funloc(on_make), c_loc(self%state))
    end if
    call check(status, stat)

  contains

    subroutine reverse(values, reversed)
      integer, intent(in) :: values(:)
      integer(c_int32_t), intent(inout) :: reversed(:)

      if (size(values) /= size(extents) .or. size(values) > max_axes .or. any(values < 0)) then
        status = refusal("a grid needs one entry, not negative, for each of its 1 to 4 axes")
      else
        reversed(:size(values)) = values(size(values):1:-1)
      end if
    end subroutine reverse
  end subroutine add_grid

  ! The number of blocks on this rank.
  integer function block_count(self)
    class(gabion_master), intent(in) :: self
    integer(c_size_t) :: count

    call check(gabion_master_local_count(self%handle, count))
    block_count = int(count)
  end function block_count

  ! This rank's block `number`, counted from 1. The pointer lasts until the next call of the master.
  function local_block(self, number, stat) result(own)
    class(gabion_master), intent(in) :: self
    integer, intent(in) :: number
    integer, intent(out), optional :: stat
    class(gabion_block), pointer :: own
    integer(c_int) :: status
    integer(c_int32_t) :: id
    type(c_ptr) :: address

    own => null()
    status = gabion_master_id_at(self%handle, int(number - 1, c_size_t), id)
    if (status == status_ok) status = gabion_master_get(self%handle, id, address)
    if (status == status_ok) own => block_at(address)
    call check(status, stat)
  end function local_block

  integer(c_int) function run(self, work, is_read_only) result(status)
    class(gabion_master), intent(inout) :: self
    type(c_funptr), value :: work
    logical, intent(in) :: is_read_only
    type(c_pass) :: pass

    pass = c_pass(size=c_sizeof(pass), work=work, user=c_loc(self%state))
    if (is_read_only) pass%is_read_only = 1
    status = gabion_master_run(self%handle, pass)
  end function run

  ! Calls `work` on each of this rank's blocks.
  subroutine for_each(self, work, stat)
    class(gabion_master), intent(inout) :: self
    procedure(work_procedure) :: work
    integer, intent(out), optional :: stat
    integer(c_int) :: status

    status = require_created(self)
    if (status == status_ok) then
      self%state%work => work
      status = run(self, c_funloc(on_work), is_read_only=.false.)
    end if
    call check(status, stat)
  end subroutine for_each

  ! Fills the ghosts of each field that is added with `halo=.true.`.
  subroutine exchange_halo(self, stat)
    class(gabion_master), intent(inout) :: self
    integer, intent(out), optional :: stat
    integer(c_int) :: status

    status = require_created(self)
    if (status == status_ok) status = run(self, c_funloc(on_send_halo), is_read_only=.true.)
    if (status == status_ok) status = gabion_master_exchange(self%handle)
    if (status == status_ok) status = run(self, c_funloc(on_receive_halo), is_read_only=.false.)
    call check(status, stat)
  end subroutine exchange_halo

  ! Adds up `term` of all ranks' blocks, in block order. The sum does not depend on the ranks.
  real(c_double) function sum_blocks(self, term, stat)
    class(gabion_master), intent(inout) :: self
    procedure(term_function) :: term
    integer, intent(out), optional :: stat
    real(c_double), target :: total
    integer(c_int) :: status

    total = 0
    status = require_created(self)
    if (status == status_ok) then
      self%state%term => term
      status = gabion_master_all_reduce(self%handle, c_funloc(on_term), c_funloc(on_sum), &
                                        c_loc(self%state), c_loc(total), c_sizeof(total))
    end if
    call check(status, stat)
    sum_blocks = total
  end function sum_blocks

  ! Describes the blocks' field `number`. A rank without blocks learns its size from the others.
  integer(c_int) function describe_field(self, number, field) result(status)
    class(gabion_master), intent(inout) :: self
    integer, intent(in) :: number
    type(c_field), intent(out) :: field
    class(gabion_block), pointer :: first
    type(c_array) :: array

    status = require_created(self)
    if (status /= status_ok) return
    array%value_bytes = 0
    if (self%block_count() > 0) then
      first => self%block(1, status)
      if (status == status_ok) status = find_field(first, number, array)
      if (status /= status_ok) then
        call self%world%abort(gabion_message())
        return
      end if
    end if
    call self%world%all_reduce(array%value_bytes, gabion_max, status)
    self%state%field = number
    self%state%value_bytes = array%value_bytes
    field = c_field(array%value_bytes, c_funloc(on_find), c_loc(self%state))
  end function describe_field

  ! Writes the cores of the blocks' `field`-th field to `file` from `offset` on, as one array of the
  ! whole grid in Fortran's order.
  subroutine write_array(self, file, offset, field, stat)
    class(gabion_master), intent(inout) :: self
    type(gabion_file), intent(in) :: file
    integer(c_int64_t), intent(in) :: offset
    integer, intent(in) :: field
    integer, intent(out), optional :: stat
    type(c_field) :: described
    integer(c_int) :: status

    status = describe_field(self, field, described)
    if (status == status_ok) then
      status = gabion_master_write_array(self%handle, file%handle, offset, described)
    end if
    call check(status, stat)
  end subroutine write_array

  ! The reverse of `write_array`. The ghosts stay as they are.
  subroutine read_array(self, file, offset, field, stat)
    class(gabion_master), intent(inout) :: self
    type(gabion_file), intent(in) :: file
    integer(c_int64_t), intent(in) :: offset
    integer, intent(in) :: field
    integer, intent(out), optional :: stat
    type(c_field) :: described
    integer(c_int) :: status

    status = describe_field(self, field, described)
    if (status == status_ok) then
      status = gabion_master_read_array(self%handle, file%handle, offset, described)
    end if
    call check(status, stat)
  end subroutine read_array

  integer(c_int) function write_checkpoint(self, writer, path, state, subfiles) result(status)
    class(gabion_master), intent(inout) :: self
    procedure(gabion_master_checkpoint) :: writer
    character(len=*), intent(in) :: path
    type(*), intent(in), optional, target :: state(..)
    integer, intent(in), optional :: subfiles
    type(array_view) :: view
    type(gabion_file) :: file

    status = require_created(self)
    if (status == status_ok .and. present(state)) status = find_array(state, view)
    if (status == status_ok) call file%create(self%world, path, subfiles, stat=status)
    if (status == status_ok) status = writer(self%handle, file%handle, view%data, bytes_of(view))
  end function write_checkpoint

  ! Writes all blocks, their grid and rank 0's `state` to `path`, which is a set if it has
  ! `subfiles`. An older file is replaced only once the new one is whole and on the medium.
  subroutine checkpoint(self, path, state, subfiles, stat)
    class(gabion_master), intent(inout) :: self
    character(len=*), intent(in) :: path
    type(*), intent(in), optional, target :: state(..)
    integer, intent(in), optional :: subfiles
    integer, intent(out), optional :: stat

    call check(write_checkpoint(self, gabion_master_checkpoint, path, state, subfiles), stat)
  end subroutine checkpoint

  ! As `checkpoint`, but a thread writes a copy of the blocks while the program goes on.
  subroutine start_checkpoint(self, path, state, subfiles, stat)
    class(gabion_master), intent(inout) :: self
    character(len=*), intent(in) :: path
    type(*), intent(in), optional, target :: state(..)
    integer, intent(in), optional :: subfiles
    integer, intent(out), optional :: stat

    call check(write_checkpoint(self, gabion_master_start_checkpoint, path, state, subfiles), stat)
  end subroutine start_checkpoint

  ! Waits until the checkpoint that was started last has its name.
  subroutine finish_checkpoint(self, stat)
    class(gabion_master), intent(inout) :: self
    integer, intent(out), optional :: stat

    call check(gabion_master_finish_checkpoint(self%handle), stat)
  end subroutine finish_checkpoint

  ! Fills an empty master, and `state`, from a checkpoint that any number of ranks wrote.
  subroutine restore(self, path, state, stat)
    class(gabion_master), intent(inout) :: self
    character(len=*), intent(in) :: path
    type(*), intent(inout), optional, target :: state(..)
    integer, intent(out), optional :: stat
    type(array_view) :: view
    type(gabion_file) :: file
    type(c_ptr) :: saved
    integer(c_int) :: status, freed

    status = require_created(self)
    if (status == status_ok .and. present(state)) status = find_array(state, view)
    if (status == status_ok) call file%open(self%world, path, stat=status)
    if (status == status_ok) status = gabion_master_restore(self%handle, file%handle, saved)
    if (status == status_ok) then
      if (present(state)) status = copy_state(saved, view)
      freed = gabion_bytes_free(saved)
    end if
    call check(status, stat)
  end subroutine restore

  integer(c_int) function copy_state(saved, view) result(status)
    type(c_ptr), intent(in) :: saved
    type(array_view), intent(in) :: view
    integer(c_int8_t), pointer :: from(:), to(:)
    integer(c_size_t) :: bytes
    type(c_ptr) :: data

    status = gabion_bytes_get(saved, 0_c_size_t, data, bytes)
    if (status /= status_ok) return
    if (bytes /= bytes_of(view)) then
      status = refusal("the checkpoint's state has another size than `state`")
    else if (bytes > 0) then
      call c_f_pointer(data, from, [bytes])
      call c_f_pointer(view%data, to, [bytes])
      to = from
    end if
  end function copy_state
end module gabion_masters
