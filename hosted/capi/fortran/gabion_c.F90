! The part of gabion.h that the Fortran module uses.
! allow(assumed-size)
module gabion_c
  use, intrinsic :: iso_c_binding, only: c_char, c_funptr, c_int, c_int32_t, c_int64_t, &
    c_null_funptr, c_null_ptr, c_ptr, c_size_t
  implicit none (type, external)
  public

  integer(c_int), parameter :: status_ok = 0
  integer(c_int), parameter :: open_read = 1, open_update = 2, open_create = 3, open_create_set = 4
  integer(c_int), parameter :: close_keep = 0, close_sync = 1
  integer, parameter :: max_axes = 4

  type, bind(c) :: c_file_options
    integer(c_size_t) :: size = 0
    integer(c_int64_t) :: stripe_bytes = 0
    integer(c_int32_t) :: subfile_count = 0, worker_count = 0, placement = 0, placement_count = 0
  end type c_file_options

  type, bind(c) :: c_master_options
    integer(c_size_t) :: size = 0
    integer(c_int64_t) :: memory_bytes = 0
    integer(c_int32_t) :: resident_block_count = 0, thread_count = 0
    type(c_ptr) :: spill_dir = c_null_ptr
    type(c_funptr) :: destroy = c_null_funptr, measure = c_null_funptr
    type(c_funptr) :: save = c_null_funptr, load = c_null_funptr
    type(c_ptr) :: user = c_null_ptr
  end type c_master_options

  type, bind(c) :: c_grid
    integer(c_size_t) :: size = 0
    integer(c_int32_t) :: axis_count = 0, block_count = 0
    integer(c_int64_t) :: shape(max_axes) = 0
    integer(c_int32_t) :: ghosts(max_axes) = 0, divisions(max_axes) = 0, periodic(max_axes) = 0
  end type c_grid

  type, bind(c) :: c_cell
    integer(c_int32_t) :: id, position(max_axes)
    integer(c_int64_t) :: core_min(max_axes), core_max(max_axes)
    integer(c_int64_t) :: bounds_min(max_axes), bounds_max(max_axes)
  end type c_cell

  type, bind(c) :: c_array
    type(c_ptr) :: data
    integer(c_size_t) :: count, value_bytes
  end type c_array

  type, bind(c) :: c_field
    integer(c_size_t) :: value_bytes
    type(c_funptr) :: find
    type(c_ptr) :: user
  end type c_field

  type, bind(c) :: c_pass
    integer(c_size_t) :: size = 0
    type(c_funptr) :: work = c_null_funptr, skip = c_null_funptr, scratch_bytes = c_null_funptr
    type(c_ptr) :: user = c_null_ptr
    integer(c_int64_t) :: is_read_only = 0
  end type c_pass

  interface
    type(c_ptr) function gabion_last_error() bind(c)
      import
      implicit none (type, external)
    end function gabion_last_error

    integer(c_int) function gabion_fail(message) bind(c)
      import
      implicit none (type, external)
      character(kind=c_char), intent(in) :: message(*)
    end function gabion_fail

    integer(c_int) function gabion_world_create(options, world) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: options
      type(c_ptr), intent(out) :: world
    end function gabion_world_create

    integer(c_int) function gabion_world_adopt_fortran(communicator, options, world) bind(c)
      import
      implicit none (type, external)
      integer(c_int32_t), value :: communicator
      type(c_ptr), value :: options
      type(c_ptr), intent(out) :: world
    end function gabion_world_adopt_fortran

    integer(c_int) function gabion_world_close(world) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: world
    end function gabion_world_close

    integer(c_int) function gabion_world_rank(world, rank) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: world
      integer(c_int32_t), intent(out) :: rank
    end function gabion_world_rank

    integer(c_int) function gabion_world_rank_count(world, count) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: world
      integer(c_int32_t), intent(out) :: count
    end function gabion_world_rank_count

    integer(c_int) function gabion_world_barrier(world) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: world
    end function gabion_world_barrier

    integer(c_int) function gabion_world_abort(world, message) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: world
      character(kind=c_char), intent(in) :: message(*)
    end function gabion_world_abort

    integer(c_int) function gabion_world_all_reduce( &
        world, values, count, value_type, operation) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: world, values
      integer(c_size_t), value :: count
      integer(c_int32_t), value :: value_type
      integer(c_int), value :: operation
    end function gabion_world_all_reduce

    integer(c_int) function gabion_world_broadcast(world, root, data, bytes) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: world, data
      integer(c_int32_t), value :: root
      integer(c_size_t), value :: bytes
    end function gabion_world_broadcast

    integer(c_int) function gabion_world_all_gather(world, own, own_bytes, all, all_bytes) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: world, own, all
      integer(c_size_t), value :: own_bytes, all_bytes
    end function gabion_world_all_gather

    integer(c_int) function gabion_file_open(world, path, mode, options, file) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: world
      character(kind=c_char), intent(in) :: path(*)
      integer(c_int), value :: mode
      type(c_file_options), intent(in) :: options
      type(c_ptr), intent(out) :: file
    end function gabion_file_open

    integer(c_int) function gabion_file_close(file, mode) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: file
      integer(c_int), value :: mode
    end function gabion_file_close

    integer(c_int) function gabion_file_read(file, offset, data, bytes) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: file, data
      integer(c_int64_t), value :: offset
      integer(c_size_t), value :: bytes
    end function gabion_file_read

    integer(c_int) function gabion_file_write(file, offset, data, bytes) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: file, data
      integer(c_int64_t), value :: offset
      integer(c_size_t), value :: bytes
    end function gabion_file_write

    integer(c_int) function gabion_file_size(file, bytes) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: file
      integer(c_int64_t), intent(out) :: bytes
    end function gabion_file_size

    integer(c_int) function gabion_file_set_size(file, bytes) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: file
      integer(c_int64_t), value :: bytes
    end function gabion_file_set_size

    integer(c_int) function gabion_file_sync(file) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: file
    end function gabion_file_sync

    integer(c_int) function gabion_bytes_get(received, index, data, bytes) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: received
      integer(c_size_t), value :: index
      type(c_ptr), intent(out) :: data
      integer(c_size_t), intent(out) :: bytes
    end function gabion_bytes_get

    integer(c_int) function gabion_bytes_free(received) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: received
    end function gabion_bytes_free

    integer(c_int) function gabion_saver_write(saver, data, bytes) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: saver, data
      integer(c_size_t), value :: bytes
    end function gabion_saver_write

    integer(c_int) function gabion_loader_read(loader, data, bytes) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: loader, data
      integer(c_size_t), value :: bytes
    end function gabion_loader_read

    integer(c_int) function gabion_context_send_halo(context, arrays, count) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: context
      type(c_array), intent(in) :: arrays(*)
      integer(c_size_t), value :: count
    end function gabion_context_send_halo

    integer(c_int) function gabion_context_receive_halo(context, arrays, count) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: context
      type(c_array), intent(in) :: arrays(*)
      integer(c_size_t), value :: count
    end function gabion_context_receive_halo

    integer(c_int) function gabion_master_create(world, options, master) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: world
      type(c_master_options), intent(in) :: options
      type(c_ptr), intent(out) :: master
    end function gabion_master_create

    integer(c_int) function gabion_master_destroy(master) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master
    end function gabion_master_destroy

    integer(c_int) function gabion_master_add_grid(master, grid, make, user) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master, user
      type(c_grid), intent(in) :: grid
      type(c_funptr), value :: make
    end function gabion_master_add_grid

    integer(c_int) function gabion_master_local_count(master, count) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master
      integer(c_size_t), intent(out) :: count
    end function gabion_master_local_count

    integer(c_int) function gabion_master_id_at(master, local_index, id) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master
      integer(c_size_t), value :: local_index
      integer(c_int32_t), intent(out) :: id
    end function gabion_master_id_at

    integer(c_int) function gabion_master_get(master, id, block) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master
      integer(c_int32_t), value :: id
      type(c_ptr), intent(out) :: block
    end function gabion_master_get

    integer(c_int) function gabion_master_run(master, pass) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master
      type(c_pass), intent(in) :: pass
    end function gabion_master_run

    integer(c_int) function gabion_master_exchange(master) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master
    end function gabion_master_exchange

    integer(c_int) function gabion_master_all_reduce( &
        master, contribute, combine, user, total, bytes) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master, user, total
      type(c_funptr), value :: contribute, combine
      integer(c_size_t), value :: bytes
    end function gabion_master_all_reduce

    integer(c_int) function gabion_master_write_array(master, file, offset, field) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master, file
      integer(c_int64_t), value :: offset
      type(c_field), intent(in) :: field
    end function gabion_master_write_array

    integer(c_int) function gabion_master_read_array(master, file, offset, field) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master, file
      integer(c_int64_t), value :: offset
      type(c_field), intent(in) :: field
    end function gabion_master_read_array

    integer(c_int) function gabion_master_checkpoint(master, file, state, state_bytes) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master, file, state
      integer(c_size_t), value :: state_bytes
    end function gabion_master_checkpoint

    integer(c_int) function gabion_master_start_checkpoint(master, file, state, state_bytes) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master, file, state
      integer(c_size_t), value :: state_bytes
    end function gabion_master_start_checkpoint

    integer(c_int) function gabion_master_finish_checkpoint(master) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master
    end function gabion_master_finish_checkpoint

    integer(c_int) function gabion_master_restore(master, file, state) bind(c)
      import
      implicit none (type, external)
      type(c_ptr), value :: master, file
      type(c_ptr), intent(out) :: state
    end function gabion_master_restore
  end interface
end module gabion_c
