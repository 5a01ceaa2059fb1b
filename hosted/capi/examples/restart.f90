! Heat spreads over a periodic plate. A run goes on from the last checkpoint, whatever number of
! ranks wrote that, and leaves the plate in one file. Usage: mpirun -n 4 restart LAST_STEP
module plates
  use, intrinsic :: iso_fortran_env, only: real64
  use gabion, only: gabion_block, gabion_fields
  implicit none (type, external)
  private
  public :: tile, heat_spot, diffuse, heat_of

  type, extends(gabion_block) :: tile
    real(real64), allocatable :: u(:, :)
  contains
    procedure :: allocate_arrays, fields
  end type tile

contains

  subroutine allocate_arrays(self)
    class(tile), intent(inout) :: self

    allocate (self%u(self%cell%lo(1):self%cell%hi(1), self%cell%lo(2):self%cell%hi(2)))
  end subroutine allocate_arrays

  subroutine fields(self, list)
    class(tile), intent(inout), target :: self
    type(gabion_fields), intent(inout) :: list

    call list%add(self%u, halo=.true.)
  end subroutine fields

  subroutine heat_spot(block)
    class(gabion_block), intent(inout) :: block

    select type (block)
    type is (tile)
      block%u = 0
      if (all(block%cell%core_lo == 1)) block%u(2, 3) = 1000
    end select
  end subroutine heat_spot

  subroutine diffuse(block)
    class(gabion_block), intent(inout) :: block

    select type (block)
    type is (tile)
      associate (u => block%u, i => block%cell%core_lo(1), m => block%cell%core_hi(1), &
                 j => block%cell%core_lo(2), n => block%cell%core_hi(2))
        u(i:m, j:n) = u(i:m, j:n)/2 + (u(i - 1:m - 1, j:n) + u(i + 1:m + 1, j:n) &
                                       + u(i:m, j - 1:n - 1) + u(i:m, j + 1:n + 1))/8
      end associate
    end select
  end subroutine diffuse

  real(real64) function heat_of(block)
    class(gabion_block), intent(in) :: block

    heat_of = 0
    select type (block)
    type is (tile)
      associate (lo => block%cell%core_lo, hi => block%cell%core_hi)
        heat_of = sum(block%u(lo(1):hi(1), lo(2):hi(2)))
      end associate
    end select
  end function heat_of
end module plates

program restart
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use gabion, only: gabion_file, gabion_master, gabion_world
  use mpi_f08, only: mpi_comm_world, mpi_finalize, mpi_init
  use plates, only: diffuse, heat_of, heat_spot, tile
  implicit none (type, external)
  type(gabion_world) :: world
  type(gabion_master) :: blocks
  type(gabion_file) :: file
  character(len=16) :: argument
  integer :: step, first_step, last_step
  logical :: has_checkpoint
  real(real64) :: heat

  call get_command_argument(1, argument)
  read (argument, *) last_step
  call mpi_init()
  call world%adopt(mpi_comm_world)
  call blocks%create(world, tile())

  inquire (file="plate.checkpoint", exist=has_checkpoint)
  call world%broadcast(has_checkpoint, root=0)
  if (has_checkpoint) then
    call blocks%restore("plate.checkpoint", step)
  else
    step = 0
    call blocks%add_grid([24, 16], blocks=6, ghosts=[1, 1], periodic=[.true., .true.])
    call blocks%for_each(heat_spot)
  end if

  first_step = step
  do while (step < last_step)
    call blocks%exchange_halo()
    call blocks%for_each(diffuse)
    step = step + 1
  end do
  call blocks%checkpoint("plate.checkpoint", step)

  call file%create(world, "plate.raw")
  call blocks%write_array(file, offset=0_int64, field=1)
  call file%close()
  heat = blocks%sum(heat_of)
  if (world%rank() == 0) print "(2(a, i0), a, f0.3)", "steps ", first_step, " to ", step, ": ", heat

  call blocks%destroy()
  call world%close()
  call mpi_finalize()
end program restart
