! The type that a program's blocks extend, and the walk over a block's fields.
!
! Fortran's first axis runs fastest and Gabion's last one does, so the axes are reversed here.
!
! A saved block is its tag, its cell and its fields. Each has its length in bytes before it, in 8
! bytes.
module gabion_blocks
  use, intrinsic :: iso_c_binding, only: c_int, c_int64_t, c_loc, c_null_ptr, c_ptr, c_size_t, &
    c_sizeof
  use gabion_arrays, only: array_view, bytes_of, find_array
  use gabion_c, only: c_array, c_cell, gabion_loader_read, gabion_saver_write, max_axes, status_ok
  use gabion_errors, only: refusal
  implicit none (type, external)
  private
  public :: gabion_block, gabion_cell, gabion_fields
  public :: cell_of, save_block, load_block, measure_block, find_halo_fields, find_field

  ! A block's place in its grid. Indices count from 1, and both ends are inside. The axes that the
  ! grid lacks run from 1 to 1.
  type, bind(c) :: gabion_cell
    integer(c_int) :: id = 0, axis_count = 0
    ! The points that it owns.
    integer(c_int) :: core_lo(max_axes) = 1, core_hi(max_axes) = 1
    ! Those with its ghosts, which leave the domain only along a periodic axis.
    integer(c_int) :: lo(max_axes) = 1, hi(max_axes) = 1
  end type gabion_cell

  type, abstract :: gabion_block
    type(gabion_cell) :: cell
  contains
    ! Allocates the arrays for `cell`. It runs for a new block, and again before each load.
    procedure(allocate_arrays_procedure), deferred :: allocate_arrays
    ! Calls `list%add` for each array and scalar that belongs to the block's state.
    procedure(fields_procedure), deferred :: fields
  end type gabion_block

  ! It ends with the version of the layout.
  character(len=*), parameter :: tag = "gabion_fortran_v1"

  ! Why a block's fields are being listed.
  integer, parameter :: saving = 1, loading = 2, measuring = 3, finding_halos = 4, finding_one = 5

  type :: gabion_fields
    private
    integer :: purpose = measuring
    type(gabion_cell) :: cell
    ! The saver or the loader.
    type(c_ptr) :: stream = c_null_ptr
    ! How many fields have been added, and which one is wanted.
    integer :: count = 0, wanted = 0
    integer(c_int64_t) :: bytes = 0
    type(c_array), allocatable :: found(:)
    integer(c_int) :: status = status_ok
  contains
    procedure :: add, is_loading
  end type gabion_fields

  abstract interface
    subroutine allocate_arrays_procedure(self)
      import
      implicit none (type, external)
      class(gabion_block), intent(inout) :: self
    end subroutine allocate_arrays_procedure

    subroutine fields_procedure(self, list)
      import
      implicit none (type, external)
      class(gabion_block), intent(inout), target :: self
      type(gabion_fields), intent(inout) :: list
    end subroutine fields_procedure
  end interface

contains

  type(gabion_cell) function cell_of(cell, axis_count) result(own)
    type(c_cell), intent(in) :: cell
    integer, intent(in) :: axis_count

    own%id = cell%id
    own%axis_count = axis_count
    own%core_lo(:axis_count) = int(cell%core_min(axis_count:1:-1)) + 1
    own%core_hi(:axis_count) = int(cell%core_max(axis_count:1:-1))
    own%lo(:axis_count) = int(cell%bounds_min(axis_count:1:-1)) + 1
    own%hi(:axis_count) = int(cell%bounds_max(axis_count:1:-1))
  end function cell_of

  ! Whether the fields are being filled. An array whose length is an earlier field is allocated
  ! then.
  logical function is_loading(self)
    class(gabion_fields), intent(in) :: self

    is_loading = self%purpose == loading .and. self%status == status_ok
  end function is_loading

  ! Lists a scalar or a whole array. With `halo`, `exchange_halo` fills its ghosts. Its last axes
  ! are then those of the cell, and any before them are the components of a value.
  subroutine add(self, values, halo)
    class(gabion_fields), intent(inout) :: self
    type(*), intent(inout), target :: values(..)
    logical, intent(in), optional :: halo
    type(array_view) :: view

    if (self%status /= status_ok) return
    self%count = self%count + 1
    self%status = find_array(values, view)
    if (self%status /= status_ok) return
    select case (self%purpose)
    case (saving)
      self%status = save_bytes(self%stream, view%data, bytes_of(view))
    case (loading)
      self%status = load_bytes(self%stream, view%data, bytes_of(view))
    case (finding_halos)
      if (present(halo)) then
        if (halo) call keep_grid_array(self, view, shape(values))
      end if
    case (finding_one)
      if (self%count == self%wanted) call keep_grid_array(self, view, shape(values))
    case default
      self%bytes = self%bytes + bytes_of(view)
    end select
  end subroutine add

  subroutine keep_grid_array(list, view, extents)
    type(gabion_fields), intent(inout) :: list
    type(array_view), intent(in) :: view
    integer, intent(in) :: extents(:)
    integer :: widths(list%cell%axis_count), first_axis
    integer(c_size_t) :: point_count
    character(len=200) :: problem
    logical :: fits

    widths = list%cell%hi(:size(widths)) - list%cell%lo(:size(widths)) + 1
    first_axis = size(extents) - size(widths) + 1
    fits = first_axis >= 1
    if (fits) fits = all(extents(first_axis:) == widths)
    if (.not. fits) then
      write (problem, "(2(a, i0), a, *(1x, i0))") "the last axes of field ", list%count, &
        " of block ", list%cell%id, " are not those of its cell with the ghosts:", widths
      list%status = refusal(problem)
      return
    end if
    point_count = product(int(widths, c_size_t))
    list%found = [list%found, c_array(view%data, point_count, bytes_of(view)/point_count)]
  end subroutine keep_grid_array

  ! A field is saved with its length, so that a program with other fields cannot load it unawares.
  integer(c_int) function save_bytes(saver, data, bytes) result(status)
    type(c_ptr), intent(in) :: saver, data
    integer(c_size_t), intent(in) :: bytes
    integer(c_int64_t), target :: length

    length = bytes
    status = gabion_saver_write(saver, c_loc(length), c_sizeof(length))
    if (status == status_ok) status = gabion_saver_write(saver, data, bytes)
  end function save_bytes

  integer(c_int) function load_bytes(loader, data, bytes) result(status)
    type(c_ptr), intent(in) :: loader, data
    integer(c_size_t), intent(in) :: bytes
    integer(c_int64_t), target :: length

    status = gabion_loader_read(loader, c_loc(length), c_sizeof(length))
    if (status /= status_ok) return
    if (length == bytes) then
      status = gabion_loader_read(loader, data, bytes)
    else
      status = refusal("a block was saved with other fields than it has now")
    end if
  end function load_bytes

  subroutine walk(own, list)
    class(gabion_block), intent(inout), target :: own
    type(gabion_fields), intent(inout) :: list

    list%cell = own%cell
    allocate (list%found(0))
    call own%fields(list)
  end subroutine walk

  integer(c_int) function save_block(own, saver) result(status)
    class(gabion_block), intent(inout), target :: own
    type(c_ptr), intent(in) :: saver
    type(gabion_fields) :: list
    character(len=len(tag)), target :: own_tag

    own_tag = tag
    status = save_bytes(saver, c_loc(own_tag), len(tag, c_size_t))
    if (status == status_ok) status = save_bytes(saver, c_loc(own%cell), c_sizeof(list%cell))
    if (status /= status_ok) return
    list%purpose = saving
    list%stream = saver
    call walk(own, list)
    status = list%status
  end function save_block

  integer(c_int) function load_block(own, loader) result(status)
    class(gabion_block), intent(inout), target :: own
    type(c_ptr), intent(in) :: loader
    type(gabion_fields) :: list
    character(len=len(tag)), target :: saved_tag

    saved_tag = ""
    status = load_bytes(loader, c_loc(saved_tag), len(tag, c_size_t))
    if (saved_tag /= tag) status = refusal("a block was not saved as "//tag)
    if (status == status_ok) status = load_bytes(loader, c_loc(own%cell), c_sizeof(list%cell))
    if (status /= status_ok) return
    call own%allocate_arrays()
    list%purpose = loading
    list%stream = loader
    call walk(own, list)
    status = list%status
  end function load_block

  integer(c_int64_t) function measure_block(own) result(bytes)
    class(gabion_block), intent(inout), target :: own
    type(gabion_fields) :: list

    call walk(own, list)
    bytes = list%bytes
  end function measure_block

  integer(c_int) function find_halo_fields(own, arrays) result(status)
    class(gabion_block), intent(inout), target :: own
    type(c_array), allocatable, intent(out) :: arrays(:)
    type(gabion_fields) :: list

    list%purpose = finding_halos
    call walk(own, list)
    status = list%status
    if (status == status_ok .and. size(list%found) == 0) then
      status = refusal("no field of the block is added with `halo=.true.`")
    end if
    call move_alloc(list%found, arrays)
  end function find_halo_fields

  ! Finds the field that the block adds as its `number`-th, counted from 1.
  integer(c_int) function find_field(own, number, array) result(status)
    class(gabion_block), intent(inout), target :: own
    integer, intent(in) :: number
    type(c_array), intent(out) :: array
    type(gabion_fields) :: list

    list%purpose = finding_one
    list%wanted = number
    call walk(own, list)
    status = list%status
    array = c_array(c_null_ptr, 0, 0)
    if (size(list%found) > 0) then
      array = list%found(1)
    else if (status == status_ok) then
      status = refusal("the block has no field with that number")
    end if
  end function find_field
end module gabion_blocks
