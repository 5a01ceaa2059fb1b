! Gabion for Fortran 2018: worlds, collectives, files, grids, halos and checkpoints.
module gabion
  use gabion_blocks, only: gabion_block, gabion_cell, gabion_fields
  use gabion_errors, only: gabion_message
  use gabion_files, only: gabion_file
  use gabion_masters, only: gabion_master
  use gabion_worlds, only: gabion_max, gabion_min, gabion_sum, gabion_world
  implicit none (type, external)
  public
end module gabion
