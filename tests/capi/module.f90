! The Fortran module on any number of ranks, with arrays of many types and ranks.
! Usage: module CHECKPOINT, where that is a checkpoint of `cube`s by an earlier version.
module cubes
  use, intrinsic :: iso_fortran_env, only: int16, real32, real64
  use gabion, only: gabion_block, gabion_fields
  implicit none (type, external)
  private
  public :: cube, extents, name_of, fill, wipe, count_errors, expect

  integer, parameter :: extents(3) = [6, 4, 5]

  type, extends(gabion_block) :: cube
    ! Two components for each point, and a list whose length varies.
    real(real32), allocatable :: flow(:, :, :, :)
    integer(int16), allocatable :: names(:, :, :)
    integer :: length = 0
    complex(real64), allocatable :: list(:)
  contains
    procedure :: allocate_arrays, fields
  end type cube

contains

  subroutine expect(holds, claim)
    logical, intent(in) :: holds
    character(len=*), intent(in) :: claim

    if (.not. holds) error stop claim
  end subroutine expect

  pure integer(int16) function name_of(i, j, k)
    integer, intent(in) :: i, j, k

    name_of = int(modulo(i - 1, extents(1)) + extents(1)*(j - 1 + extents(2)*(k - 1)), int16)
  end function name_of

  recursive subroutine allocate_arrays(self)
    class(cube), intent(inout) :: self

    associate (lo => self%cell%lo, hi => self%cell%hi)
      allocate (self%flow(2, lo(1):hi(1), lo(2):hi(2), lo(3):hi(3)), source=-1.0_real32)
      allocate (self%names(lo(1):hi(1), lo(2):hi(2), lo(3):hi(3)), source=-1_int16)
    end associate
    allocate (self%list(0))
  end subroutine allocate_arrays

  recursive subroutine fields(self, list)
    class(cube), intent(inout), target :: self
    type(gabion_fields), intent(inout) :: list

    call list%add(self%flow, halo=.true.)
    call list%add(self%names, halo=.true.)
    call list%add(self%length)
    if (list%is_loading()) self%list = spread((0.0_real64, 0.0_real64), 1, self%length)
    call list%add(self%list)
  end subroutine fields

  recursive subroutine fill(block)
    class(gabion_block), intent(inout) :: block
    integer :: i, j, k

    select type (block)
    type is (cube)
      associate (lo => block%cell%core_lo, hi => block%cell%core_hi)
        do concurrent (i=lo(1):hi(1), j=lo(2):hi(2), k=lo(3):hi(3))
          block%names(i, j, k) = name_of(i, j, k)
          block%flow(:, i, j, k) = [1, -1]*real(name_of(i, j, k), real32)
        end do
      end associate
      block%length = block%cell%id
      block%list = [(cmplx(i, -i, real64), i=1, block%length)]
    end select
  end subroutine fill

  recursive subroutine wipe(block)
    class(gabion_block), intent(inout) :: block

    select type (block)
    type is (cube)
      block%flow = -1
    end select
  end subroutine wipe

  recursive real(real64) function count_errors(block) result(errors)
    class(gabion_block), intent(in) :: block
    integer :: i, j, k

    errors = 1
    select type (block)
    type is (cube)
      errors = count(nint(aimag(block%list)) /= [(-i, i=1, block%cell%id)])
      do k = block%cell%lo(3), block%cell%hi(3)
        do j = block%cell%lo(2), block%cell%hi(2)
          do i = block%cell%lo(1), block%cell%hi(1)
            errors = errors + count([int(block%names(i, j, k)), -nint(block%flow(2, i, j, k))] &
                                    /= name_of(i, j, k))
          end do
        end do
      end do
    end select
  end function count_errors
end module cubes

program test_module
  use, intrinsic :: iso_fortran_env, only: int16, int64, int8, real64
  use cubes, only: count_errors, cube, expect, extents, fill, name_of, wipe
  use gabion, only: gabion_block, gabion_file, gabion_master, gabion_max, gabion_message, &
    gabion_min, gabion_sum, gabion_world
  implicit none (type, external)
  type(gabion_world) :: world
  character(len=4096) :: fixture
  integer :: stat

  call get_command_argument(1, fixture)
  call world%create()
  call collectives_work(world%rank(), world%rank_count())
  call files_work(world%rank(), world%rank_count())
  call grids_work()
  call checkpoint_is_whole("cubes")
  call checkpoint_is_whole(fixture)
  call world%close()

contains

  subroutine expect_failure(cause)
    character(len=*), intent(in) :: cause

    call expect(stat /= 0 .and. index(gabion_message(), cause) > 0, cause//": "//gabion_message())
  end subroutine expect_failure

  subroutine collectives_work(own, ranks)
    integer, intent(in) :: own, ranks
    integer(int8) :: small
    integer :: table(3, 2, 2), gathered(2, ranks)
    real(real64) :: least
    logical :: flag
    character(len=5) :: word

    small = 1
    call world%all_reduce(small, gabion_sum)
    least = 1 - own
    call world%all_reduce(least, gabion_min)
    call expect(small == ranks .and. nint(least) == 2 - ranks, "scalars combine")
    table = own
    call world%all_reduce(table(1:3:2, :, 2), gabion_max)
    call expect(all(table(1:3:2, :, 2) == ranks - 1) .and. all(table(2, :, :) == own), &
                "a section with gaps combines")
    word = merge("first", "other", own == 0)
    call world%broadcast(word, root=0)
    call world%all_gather([own, -own], gathered)
    call expect(word == "first" .and. gathered(2, ranks) == 1 - ranks, "values travel")
    flag = .true.
    call world%all_reduce(flag, gabion_sum, stat)
    call expect_failure("only integers and reals")
  end subroutine collectives_work

  subroutine files_work(own, ranks)
    integer, intent(in) :: own, ranks
    type(gabion_file) :: file
    integer(int16) :: written(2, 2, 2, 2, 2), all_ranks(32, ranks)
    character(len=20) :: padded

    padded = "numbers"
    written = int(own, int16)
    call file%create(world, padded, subfiles=2, stripe_bytes=10_int64)
    call file%write(64_int64*own, written)
    call file%close(sync=.true.)
    call file%open(world, "numbers", writable=.true., direct=.true.)
    call file%read(0_int64, all_ranks)
    call expect(all(all_ranks(:, ranks) == ranks - 1), "a rank reads the others' writes")
    call world%barrier()
    if (own == 0) call file%resize(3_int64)
    call file%sync()
    call world%barrier()
    call expect(file%bytes() == 3, "the file is cut")
    call file%close()
    call file%open(world, "absent", stat=stat)
    call expect_failure("No such file")
    call file%write(0_int64, written, stat)
    call expect_failure("null")
  end subroutine files_work

  subroutine grids_work()
    type(gabion_master) :: blocks
    type(gabion_file) :: file
    class(gabion_block), pointer :: first
    integer(int16) :: whole(extents(1), extents(2), extents(3))

    call blocks%exchange_halo(stat)
    call expect_failure("not been created")
    call blocks%create(world, cube(), memory_bytes=2_int64**20, threads=2, spill_dir=".")
    call blocks%add_grid(extents, ghosts=[1, 1], stat=stat)
    call expect_failure("one entry")
    call blocks%add_grid(extents, divisions=[2, 1, 2], ghosts=[2, 0, 1], &
                         periodic=[.true., .false., .false.])
    call blocks%for_each(fill)
    call expect(blocks%sum(count_errors) > 0, "the ghosts start empty")
    call blocks%exchange_halo()
    call expect(nint(blocks%sum(count_errors)) == 0, "the ghosts are filled")
    if (world%rank() == 0) then
      first => blocks%block(1)
      call expect(all(first%cell%lo == [-1, 1, 1, 1]) .and. first%cell%hi(1) == 5, "axes in order")
    end if

    call file%create(world, "arrays")
    call blocks%write_array(file, 0_int64, field=2)
    call blocks%write_array(file, 1000_int64, field=1)
    call file%read(0_int64, whole)
    call expect(whole(5, 2, 3) == name_of(5, 2, 3), "the file is in Fortran's order")
    call blocks%for_each(wipe)
    call blocks%read_array(file, 1000_int64, field=1)
    call file%close()
    call blocks%exchange_halo()
    call blocks%start_checkpoint("cubes", [7, 8])
    call blocks%finish_checkpoint()
    call blocks%destroy()
  end subroutine grids_work

  subroutine checkpoint_is_whole(path)
    character(len=*), intent(in) :: path
    type(gabion_master) :: blocks
    integer :: state(2), block_count

    call blocks%create(world, cube())
    call blocks%restore(path, state)
    block_count = blocks%block_count()
    call world%all_reduce(block_count, gabion_sum)
    call expect(nint(blocks%sum(count_errors)) == 0, "the blocks are restored")
    call expect(all(state == [7, 8]) .and. block_count == 4, "the state is restored")
    call blocks%destroy()
    call blocks%create(world, cube())
    call blocks%restore(path, state(1), stat)
    call expect_failure("another size")
    call blocks%destroy()
  end subroutine checkpoint_is_whole
end program test_module
