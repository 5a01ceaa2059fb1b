! The procedures that Gabion calls. They are recursive, since several threads may run each.
module gabion_callbacks
  use, intrinsic :: iso_c_binding, only: c_double, c_f_pointer, c_int, c_int64_t, c_loc, c_ptr, &
    c_size_t
  use gabion_blocks, only: cell_of, find_field, find_halo_fields, gabion_block, load_block, &
    measure_block, save_block
  use gabion_c, only: c_array, c_cell, gabion_context_receive_halo, gabion_context_send_halo, &
    status_ok
  use gabion_errors, only: refusal
  implicit none (type, external)
  private
  public :: call_state, work_procedure, term_function, block_at
  public :: on_make, on_destroy, on_measure, on_save, on_load, on_work
  public :: on_send_halo, on_receive_halo, on_find, on_term, on_sum

  abstract interface
    subroutine work_procedure(block)
      import
      implicit none (type, external)
      class(gabion_block), intent(inout) :: block
    end subroutine work_procedure

    real(c_double) function term_function(block)
      import
      implicit none (type, external)
      class(gabion_block), intent(in) :: block
    end function term_function
  end interface

  ! The `user` of all callbacks of a master: its type of block, and the arguments of its current
  ! call.
  type :: call_state
    class(gabion_block), allocatable :: mold
    integer :: axis_count = 0, field = 0
    integer(c_size_t) :: value_bytes = 0
    procedure(work_procedure), pointer, nopass :: work => null()
    procedure(term_function), pointer, nopass :: term => null()
  end type call_state

  ! C can hold the address of this, and not that of a polymorphic value.
  type :: holder
    class(gabion_block), allocatable :: block
  end type holder

contains

  recursive function block_at(address) result(own)
    type(c_ptr), intent(in) :: address
    class(gabion_block), pointer :: own
    type(holder), pointer :: held

    call c_f_pointer(address, held)
    own => held%block
  end function block_at

  recursive function state_at(address) result(state)
    type(c_ptr), intent(in) :: address
    type(call_state), pointer :: state

    call c_f_pointer(address, state)
  end function state_at

  recursive integer(c_int) function on_make(cell, user, address) bind(c, name="") result(status)
    type(c_cell), intent(in) :: cell
    type(c_ptr), value :: user
    type(c_ptr), intent(out) :: address
    type(call_state), pointer :: state
    type(holder), pointer :: held

    state => state_at(user)
    allocate (held)
    allocate (held%block, source=state%mold)
    held%block%cell = cell_of(cell, state%axis_count)
    call held%block%allocate_arrays()
    address = c_loc(held)
    status = status_ok
  end function on_make

  recursive subroutine on_destroy(address, user) bind(c, name="")
    type(c_ptr), value :: address, user
    type(holder), pointer :: held

    call c_f_pointer(address, held)
    deallocate (held)
  end subroutine on_destroy

  recursive integer(c_int64_t) function on_measure(address, user) bind(c, name="") result(bytes)
    type(c_ptr), value :: address, user
    class(gabion_block), pointer :: own

    own => block_at(address)
    bytes = measure_block(own)
  end function on_measure

  recursive integer(c_int) function on_save(address, saver, user) bind(c, name="") result(status)
    type(c_ptr), value :: address, saver, user
    class(gabion_block), pointer :: own

    own => block_at(address)
    status = save_block(own, saver)
  end function on_save

  recursive integer(c_int) function on_load(loader, user, address) bind(c, name="") result(status)
    type(c_ptr), value :: loader, user
    type(c_ptr), intent(out) :: address
    type(call_state), pointer :: state
    type(holder), pointer :: held

    state => state_at(user)
    allocate (held)
    allocate (held%block, source=state%mold)
    address = c_loc(held)
    status = load_block(held%block, loader)
    if (status /= status_ok) deallocate (held)
  end function on_load

  recursive integer(c_int) function on_work(address, context, user) bind(c, name="") result(status)
    type(c_ptr), value :: address, context, user
    type(call_state), pointer :: state
    class(gabion_block), pointer :: own

    own => block_at(address)
    state => state_at(user)
    call state%work(own)
    status = status_ok
  end function on_work

  recursive integer(c_int) function on_send_halo(address, context, user) bind(c, name="") &
      result(status)
    type(c_ptr), value :: address, context, user
    type(c_array), allocatable :: arrays(:)
    class(gabion_block), pointer :: own

    own => block_at(address)
    status = find_halo_fields(own, arrays)
    if (status /= status_ok) return
    status = gabion_context_send_halo(context, arrays, size(arrays, kind=c_size_t))
  end function on_send_halo

  recursive integer(c_int) function on_receive_halo(address, context, user) bind(c, name="") &
      result(status)
    type(c_ptr), value :: address, context, user
    type(c_array), allocatable :: arrays(:)
    class(gabion_block), pointer :: own

    own => block_at(address)
    status = find_halo_fields(own, arrays)
    if (status /= status_ok) return
    status = gabion_context_receive_halo(context, arrays, size(arrays, kind=c_size_t))
  end function on_receive_halo

  recursive integer(c_int) function on_find(address, user, data, count) bind(c, name="") &
      result(status)
    type(c_ptr), value :: address, user
    type(c_ptr), intent(out) :: data
    integer(c_size_t), intent(out) :: count
    type(call_state), pointer :: state
    type(c_array) :: array
    class(gabion_block), pointer :: own

    own => block_at(address)
    state => state_at(user)
    status = find_field(own, state%field, array)
    if (status == status_ok .and. array%value_bytes /= state%value_bytes) then
      status = refusal("the values of the field differ in size from block to block")
    end if
    data = array%data
    count = array%count
  end function on_find

  recursive integer(c_int) function on_term(address, term, user) bind(c, name="") result(status)
    type(c_ptr), value :: address, user
    real(c_double), intent(out) :: term
    type(call_state), pointer :: state
    class(gabion_block), pointer :: own

    own => block_at(address)
    state => state_at(user)
    term = state%term(own)
    status = status_ok
  end function on_term

  recursive subroutine on_sum(total, term, user) bind(c, name="")
    real(c_double), intent(inout) :: total
    real(c_double), intent(in) :: term
    type(c_ptr), value :: user

    total = total + term
  end subroutine on_sum
end module gabion_callbacks
