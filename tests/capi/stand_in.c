// What programs expect of MPI-IO and of HDF5's default driver. It runs under the preload library.
// Usage: stand_in set|plain

#include <H5FDgabion.h>

#include "check.h"
#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LENGTH = 4096, USER_BLOCK_BYTES = 512 };

static int rank, rank_count;
static bool is_plain;
static hid_t fapl;

static hid_t new_dataset(hid_t file, hid_t dcpl) {
  hid_t space = MUST(H5Screate_simple(1, &(hsize_t){LENGTH}, NULL));
  hid_t dataset =
      MUST(H5Dcreate2(file, "data", H5T_NATIVE_INT, space, H5P_DEFAULT, dcpl, H5P_DEFAULT));
  MUST(H5Sclose(space));
  return dataset;
}

static void write_all(hid_t dataset, hid_t space, hid_t dxpl, int value) {
  static int values[LENGTH];
  for (int i = 0; i < LENGTH; i++) {
    values[i] = value;
  }
  MUST(H5Dwrite(dataset, H5T_NATIVE_INT, space, space, dxpl, values));
}

// Makes a file in parallel whose dataset is all sevens.
static void make_file(const char *name, hid_t fcpl) {
  hid_t file = MUST(H5Fcreate(name, H5F_ACC_TRUNC, fcpl, fapl));
  hid_t dataset = new_dataset(file, H5P_DEFAULT), dxpl = MUST(H5Pcreate(H5P_DATASET_XFER));
  MUST(H5Pset_selection_io(dxpl, H5D_SELECTION_IO_MODE_ON));
  write_all(dataset, H5S_ALL, dxpl, 7);
  uint32_t mode = 0;
  MUST(H5Pget_actual_selection_io_mode(dxpl, &mode));
  CHECK(mode == H5D_SELECTION_IO);
  MUST(H5Dclose(dataset));
  MUST(H5Fclose(file));
}

static void expect_sevens(const char *name, const char *path, hid_t access) {
  static int values[LENGTH];
  hid_t file = MUST(H5Fopen(name, H5F_ACC_RDONLY, access));
  hid_t dataset = MUST(H5Dopen2(file, path, H5P_DEFAULT));
  memset(values, 0, sizeof values);
  MUST(H5Dread(dataset, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values));
  CHECK(values[0] == 7 && values[LENGTH - 1] == 7);
  MUST(H5Dclose(dataset));
  MUST(H5Fclose(file));
}

static void a_file_looks_like_one_of_mpi_io(void) {
  hid_t file = MUST(H5Fopen("data.h5", H5F_ACC_RDWR, fapl)), own = MUST(H5Fget_access_plist(file));
  MPI_Comm comm;
  MPI_Info info;
  MUST(H5Pget_fapl_mpio(own, &comm, &info));
  int likeness, has_hint;
  char hint[8];
  MPI_Comm_compare(comm, MPI_COMM_WORLD, &likeness);
  MPI_Info_get(info, "colour", sizeof hint - 1, hint, &has_hint);
  CHECK(H5Pget_driver(own) == H5FD_MPIO && likeness == MPI_CONGRUENT && has_hint);
  MPI_Comm_free(&comm);
  MPI_Info_free(&info);
  MUST(H5Pget_fapl_mpio(own, NULL, NULL));
  CHECK(fails_with(H5Pget_fapl_mpio(H5P_FILE_ACCESS_DEFAULT, &comm, &info), "not MPI-I/O"));

  MPI_File *handle = NULL;
  MPI_Offset bytes = 0;
  herr_t status = H5Fget_vfd_handle(file, H5P_DEFAULT, (void **)&handle);
  CHECK(is_plain ? status >= 0 : fails_with(status, "layout=plain"));
  CHECK(!is_plain || (MPI_File_get_size(*handle, &bytes) == MPI_SUCCESS && bytes > LENGTH));

  char **paths;
  size_t count;
  MUST(H5FDgabion_get_subfiles(file, &paths, &count));
  CHECK(count == (is_plain ? 0 : 3) &&
        (is_plain || (strstr(paths[2], "_3_of_3") && access(paths[2], R_OK) == 0)));
  MUST(H5free_memory(paths));
  MUST(H5Pclose(own));
  MUST(H5Fclose(file));
}

// Rank 0 writes every other value again and again, and no reader may see two of its writes at once.
static void atomic_mode_hides_half_a_write(void) {
  hid_t file = MUST(H5Fcreate("atomic.h5", H5F_ACC_TRUNC, H5P_DEFAULT, fapl));
  hbool_t is_atomic = true;
  MUST(H5Fget_mpi_atomicity(file, &is_atomic));
  CHECK(!is_atomic && fails_with(H5Fset_mpi_atomicity(file, rank == 0), "different"));
  MUST(H5Fset_mpi_atomicity(file, true));
  MUST(H5Fget_mpi_atomicity(file, &is_atomic));
  CHECK(is_atomic);
  hid_t dataset = new_dataset(file, H5P_DEFAULT), space = MUST(H5Dget_space(dataset));
  MUST(H5Sselect_hyperslab(space, H5S_SELECT_SET, &(hsize_t){0}, &(hsize_t){2},
                           &(hsize_t){LENGTH / 2}, NULL));
  MPI_Barrier(MPI_COMM_WORLD);
  for (int turn = 1; turn <= (rank == 0 ? 20 : 400); turn++) {
    static int values[LENGTH];
    if (rank == 0) {
      write_all(dataset, space, H5P_DEFAULT, turn);
    } else {
      MUST(H5Dread(dataset, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values));
      CHECK(values[0] == values[LENGTH - 2]);
      usleep(100);
    }
  }
  MUST(H5Dclose(dataset));
  MUST(H5Fclose(file));
}

// A file that one rank makes is an ordinary one, and can lead to the parallel file.
static void one_rank_opens_the_output_alone(void) {
  CHECK(H5Fis_accessible("data.h5", H5P_DEFAULT) > 0);
  expect_sevens("data.h5", "data", H5P_DEFAULT);
  hid_t file = MUST(H5Fcreate("atomic.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
  hid_t dcpl = MUST(H5Pcreate(H5P_DATASET_CREATE)), own = MUST(H5Fget_access_plist(file));
  hid_t space = MUST(H5Screate_simple(1, &(hsize_t){LENGTH}, NULL));
  MUST(H5Pset_virtual(dcpl, space, "data.h5", "data", space));
  MUST(H5Dclose(new_dataset(file, dcpl)));
  MUST(H5Lcreate_external("data.h5", "data", file, "link", H5P_DEFAULT, H5P_DEFAULT));
  int *descriptor;
  struct stat by_name, by_handle;
  MUST(H5Fget_vfd_handle(file, H5P_DEFAULT, (void **)&descriptor));
  CHECK(fstat(*descriptor, &by_handle) == 0 && H5Pget_driver(own) == H5FD_SEC2);
  MUST(H5Fclose(file));
  CHECK(stat("atomic.h5", &by_name) == 0 && by_name.st_ino == by_handle.st_ino &&
        by_name.st_size > 0);
  expect_sevens("atomic.h5", "data", H5P_DEFAULT);
  expect_sevens("atomic.h5", "link", H5P_DEFAULT);
  CHECK(fails_with(H5Fopen("absent.h5", H5F_ACC_RDONLY, H5P_DEFAULT), "errno = 2"));
  CHECK(fails_with(H5Fopen("/proc/self/exe", H5F_ACC_RDONLY, H5P_DEFAULT), "signature"));
  MUST(H5Fdelete("data.h5", H5P_DEFAULT));
  MUST(H5Fdelete("atomic.h5", H5P_DEFAULT));
}

static void a_user_block_hides_nothing(void) {
  hid_t fcpl = MUST(H5Pcreate(H5P_FILE_CREATE));
  MUST(H5Pset_userblock(fcpl, USER_BLOCK_BYTES));
  make_file("noted.h5", fcpl);
  hid_t file = MUST(H5Fopen("noted.h5", H5F_ACC_RDWR, fapl));
  if (rank == 0) {
    int descriptor = open("noted.h5", O_WRONLY);
    CHECK(write(descriptor, "a note", 6) == 6 && close(descriptor) == 0);
  }
  MUST(H5Fclose(file));
  expect_sevens("noted.h5", "data", fapl);
  expect_sevens("noted.h5", "data", H5P_DEFAULT);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  CHECK(argc == 2 && rank_count > 1);
  is_plain = strcmp(argv[1], "plain") == 0;
  MUST(H5Eset_auto2(H5E_DEFAULT, NULL, NULL));
  MPI_Info info;
  MPI_Info_create(&info);
  MPI_Info_set(info, "colour", "blue");
  fapl = MUST(H5Pcreate(H5P_FILE_ACCESS));
  MUST(H5Pset_fapl_mpio(fapl, MPI_COMM_WORLD, info));
  MPI_Info_free(&info);

  make_file("data.h5", H5P_DEFAULT);
  a_file_looks_like_one_of_mpi_io();
  atomic_mode_hides_half_a_write();
  if (rank == rank_count - 1) {
    one_rank_opens_the_output_alone();
  }
  a_user_block_hides_nothing();
  return MPI_Finalize();
}
