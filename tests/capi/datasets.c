// An ordinary HDF5 program. Usage: datasets ACCESS STEP...
//
// ACCESS says how it starts MPI and which driver it asks for:
//   serial     no MPI, and the default driver       default    MPI_Init, and the default driver
//   mpio       MPI_Init, and MPI-IO                 subfiling  MPI_THREAD_MULTIPLE, and Subfiling
//   gabion     MPI_Init, and H5Pset_fapl_gabion     threads    the same, through concentrators
// The steps work on the file "data.h5", and are listed in `main`.

#include <hdf5.h>

#include "check.h"
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef HAS_GABION
#include <H5FDgabion.h>
#endif

#define IS(a, b) (strcmp(a, b) == 0)

enum { ROWS = 48, COLUMNS = 300, KIND_COUNT = 3 };
static const char *const KINDS[KIND_COUNT] = {"contiguous", "chunked", "compressed"};
static const char *name = "data.h5";

static int rank, rank_count = 1;
static bool has_mpi, is_subfiling;
static hid_t fapl = H5P_DEFAULT, dxpl = H5P_DEFAULT, collective = H5P_DEFAULT;

static int value_at(hsize_t row, hsize_t column) { return (int)(row * 1000 + column * column % 7); }

// Selects `ROWS` rows from `first` on, in which the ranks take turns of 5 columns.
static hid_t share_of(hid_t dataset, hsize_t first, int turn) {
  hid_t space = MUST(H5Dget_space(dataset));
  hsize_t start[] = {first, 5 * (hsize_t)turn}, stride[] = {1, 5 * (hsize_t)rank_count};
  hsize_t count[] = {ROWS, COLUMNS / stride[1]}, block[] = {1, 5};
  MUST(H5Sselect_hyperslab(space, H5S_SELECT_SET, start, stride, count, block));
  return space;
}

static herr_t try_write(hid_t dataset, hsize_t first, hid_t transfer) {
  static int values[ROWS * COLUMNS];
  size_t count = 0;
  for (hsize_t at = 0; at < (hsize_t)ROWS * COLUMNS; at++) {
    if (at % COLUMNS / 5 % rank_count == (hsize_t)rank) {
      values[count++] = value_at(first + at / COLUMNS, at % COLUMNS);
    }
  }
  hid_t space = share_of(dataset, first, rank);
  herr_t status = H5Dwrite(dataset, H5T_NATIVE_INT, H5S_BLOCK, space, transfer, values);
  hid_t errors = MUST(H5Eget_current_stack());
  MUST(H5Sclose(space));
  MUST(H5Eset_current_stack(errors));
  return status;
}

// HDF5 writes compressed chunks only collectively.
static hid_t transfer_for(int kind) { return kind == 2 ? collective : dxpl; }

static hid_t new_dataset(hid_t file, int kind) {
  hsize_t shape[] = {ROWS, COLUMNS}, most[] = {kind ? H5S_UNLIMITED : ROWS, COLUMNS};
  hid_t space = MUST(H5Screate_simple(2, shape, most)), dcpl = MUST(H5Pcreate(H5P_DATASET_CREATE));
  CHECK(kind < 1 || H5Pset_chunk(dcpl, 2, (hsize_t[]){10, 64}) >= 0);
  CHECK(kind < 2 || H5Pset_deflate(dcpl, 3) >= 0);
  hid_t dataset =
      MUST(H5Dcreate2(file, KINDS[kind], H5T_STD_I32LE, space, H5P_DEFAULT, dcpl, H5P_DEFAULT));
  MUST(H5Pclose(dcpl));
  MUST(H5Sclose(space));
  return dataset;
}

static void note_rows(hid_t dataset, int row_count) {
  hid_t space = MUST(H5Screate(H5S_SCALAR));
  CHECK(!MUST(H5Aexists(dataset, "rows")) || H5Adelete(dataset, "rows") >= 0);
  hid_t attribute =
      MUST(H5Acreate2(dataset, "rows", H5T_STD_I64BE, space, H5P_DEFAULT, H5P_DEFAULT));
  MUST(H5Awrite(attribute, H5T_NATIVE_INT, &row_count));
  MUST(H5Aclose(attribute));
  MUST(H5Sclose(space));
}

static hid_t create(void) {
  hid_t file = MUST(H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, fapl));
  for (int kind = 0; kind < KIND_COUNT; kind++) {
    hid_t dataset = new_dataset(file, kind);
    MUST(try_write(dataset, 0, transfer_for(kind)));
    note_rows(dataset, ROWS);
    MUST(H5Dclose(dataset));
    MUST(H5Fflush(file, H5F_SCOPE_LOCAL));
  }
  // The Subfiling driver fails this call.
  CHECK(is_subfiling || H5Pclose(MUST(H5Fget_access_plist(file))) >= 0);
  return file;
}

static hsize_t rows_of(hid_t dataset) {
  hsize_t shape[2];
  hid_t space = MUST(H5Dget_space(dataset));
  CHECK(H5Sget_simple_extent_dims(space, shape, NULL) == 2);
  MUST(H5Sclose(space));
  return shape[0];
}

static void extend(void) {
  hid_t file = MUST(H5Fopen(name, H5F_ACC_RDWR, fapl));
  for (int kind = 1; kind < KIND_COUNT; kind++) {
    hid_t dataset = MUST(H5Dopen2(file, KINDS[kind], H5P_DEFAULT));
    hsize_t first = rows_of(dataset);
    MUST(H5Dset_extent(dataset, (hsize_t[]){first + ROWS, COLUMNS}));
    MUST(try_write(dataset, first, transfer_for(kind)));
    note_rows(dataset, (int)first + ROWS);
    MUST(H5Dclose(dataset));
  }
  MUST(H5Fclose(file));
}

// Each rank reads what the next one wrote, into its place in a whole array.
static void verify(int extension_count) {
  static int values[4 * ROWS][COLUMNS];
  hid_t file = MUST(H5Fopen(name, H5F_ACC_RDONLY, fapl));
  int turn = (rank + 1) % rank_count, row_count = 0;
  for (int kind = 0; kind < KIND_COUNT; kind++) {
    hid_t dataset = MUST(H5Dopen2(file, KINDS[kind], H5P_DEFAULT));
    hid_t attribute = MUST(H5Aopen(dataset, "rows", H5P_DEFAULT));
    MUST(H5Aread(attribute, H5T_NATIVE_INT, &row_count));
    CHECK(row_count == ROWS * (kind ? 1 + extension_count : 1) &&
          rows_of(dataset) == (hsize_t)row_count);
    memset(values, 0xff, sizeof values);
    for (int first = 0; first < row_count; first += ROWS) {
      hid_t space = share_of(dataset, first, turn);
      MUST(H5Dread(dataset, H5T_NATIVE_INT, space, space, dxpl, values));
      MUST(H5Sclose(space));
    }
    for (int at = 0; at < row_count * COLUMNS; at++) {
      int row = at / COLUMNS, column = at % COLUMNS;
      CHECK(values[row][column] == (column / 5 % rank_count == turn ? value_at(row, column) : -1));
    }
    MUST(H5Aclose(attribute));
    MUST(H5Dclose(dataset));
  }
  MUST(H5Fclose(file));
}

static void limit_files(int victim, rlim_t bytes) {
  signal(SIGXFSZ, SIG_IGN);
  CHECK(rank != victim || setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, RLIM_INFINITY}) == 0);
}

// The storage refuses all writes of one rank, and then of another.
static void suffer(void) {
  MUST(H5Eset_auto2(H5E_DEFAULT, NULL, NULL));
  CHECK(fails_with(H5Fopen("absent.h5", H5F_ACC_RDONLY, fapl), "No such file"));
  CHECK(fails_with(H5Fcreate("absent/a.h5", H5F_ACC_TRUNC, H5P_DEFAULT, fapl), "No such file"));
  hid_t file = MUST(H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, fapl));
  CHECK(H5Fcreate(name, H5F_ACC_EXCL, H5P_DEFAULT, fapl) < 0);
  hid_t plain = new_dataset(file, 0), packed = new_dataset(file, 2);
  int last = rank_count - 1;
  limit_files(last, 0);
  herr_t status = try_write(plain, 0, H5P_DEFAULT);
  CHECK(rank == last ? fails_with(status, "File too large") : status >= 0);
  limit_files(last, RLIM_INFINITY);
  // Rank 0 is the aggregator of so short a transfer.
  limit_files(0, 0);
  CHECK(fails_with(try_write(plain, 0, collective), "File too large"));
  CHECK(try_write(packed, 0, collective) < 0);
  limit_files(0, RLIM_INFINITY);
  MUST(try_write(plain, 0, collective));
  limit_files(0, 0);
  CHECK(fails_with(H5Fflush(file, H5F_SCOPE_LOCAL), "File too large"));
  H5Dclose(plain);
  H5Dclose(packed);
  CHECK(H5Fclose(file) < 0);
  limit_files(0, RLIM_INFINITY);
  puts("suffered");
}

// HDF5 shares a file that is opened twice, and refuses to truncate it.
static void open_twice(void) {
  hid_t first = MUST(H5Fopen(name, H5F_ACC_RDWR, fapl)),
        second = MUST(H5Fopen(name, H5F_ACC_RDWR, fapl));
  MUST(H5Gclose(MUST(H5Gcreate2(first, "new", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT))));
  CHECK(H5Lexists(second, "new", H5P_DEFAULT) > 0 && H5Fis_accessible(name, fapl) > 0);
  H5E_BEGIN_TRY { CHECK(H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, fapl) < 0); }
  H5E_END_TRY
  MUST(H5Fclose(first));
  MUST(H5Fclose(second));
}

static void start(const char *access) {
  has_mpi = !IS(access, "serial");
  if (!has_mpi) {
    return;
  }
  is_subfiling = IS(access, "subfiling");
  bool has_threads = is_subfiling || IS(access, "threads");
  MPI_Init_thread(NULL, NULL, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &(int){0});
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
  fapl = MUST(H5Pcreate(H5P_FILE_ACCESS));
  collective = MUST(H5Pcreate(H5P_DATASET_XFER));
  MUST(H5Pset_dxpl_mpio(collective, H5FD_MPIO_COLLECTIVE));
  if (IS(access, "mpio")) {
    MUST(H5Pset_fapl_mpio(fapl, MPI_COMM_WORLD, MPI_INFO_NULL));
  } else if (is_subfiling) {
#ifdef H5_HAVE_SUBFILING_VFD
    MUST(H5Pset_fapl_subfiling(fapl, NULL));
#else
    CHECK(!"this HDF5 has the Subfiling driver");
#endif
  } else if (!IS(access, "default")) {
#ifdef HAS_GABION
#define LAYOUT "subfiles=3 stripe_bytes=1000"
    MUST(H5Pset_fapl_gabion(fapl, MPI_COMM_WORLD,
                            has_threads ? LAYOUT " io=concentrators" : LAYOUT));
#else
    CHECK(!"it is built with the driver");
#endif
  }
}

// Makes each rank a serial program with a file of its own.
static void go_alone(void) {
  static char own[32];
  snprintf(own, sizeof own, "data-%d.h5", rank);
  name = own, rank = 0, rank_count = 1, collective = H5P_DEFAULT;
}

int main(int argc, char **argv) {
  start(argv[1]);
  for (char **step = argv + 2; *step != NULL; step++) {
    if (IS(*step, "collective") || IS(*step, "independent")) {
      dxpl = IS(*step, "collective") ? collective : H5P_DEFAULT;
    } else if (IS(*step, "datatypes")) {
      MUST(H5Pset_selection_io(collective, H5D_SELECTION_IO_MODE_OFF));
    } else if (IS(*step, "collective-metadata")) {
      MUST(H5Pset_coll_metadata_write(fapl, true));
      MUST(H5Pset_all_coll_metadata_ops(fapl, true));
    } else if (IS(*step, "oldest-format")) {
      MUST(H5Pset_libver_bounds(fapl, H5F_LIBVER_EARLIEST, H5F_LIBVER_LATEST));
    } else if (IS(*step, "alone")) {
      go_alone();
    } else if (IS(*step, "only-rank-0")) {
      if (rank != 0) {
        break;
      }
      rank_count = 1, collective = H5P_DEFAULT;
    } else if (IS(*step, "last-rank-is-late")) {
      sleep(rank == rank_count - 1 ? 7 : 0);
    } else if (IS(*step, "create-empty")) {
      MUST(H5Fclose(MUST(H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, fapl))));
    } else if (IS(*step, "create")) {
      MUST(H5Fclose(create()));
    } else if (IS(*step, "create-and-forget")) {
      create();
    } else if (IS(*step, "create-and-die")) {
      create();
      _Exit(0);
    } else if (IS(*step, "extend")) {
      extend();
    } else if (strncmp(*step, "verify-", 7) == 0) {
      verify((*step)[7] - '0');
    } else if (IS(*step, "open-twice")) {
      open_twice();
    } else if (IS(*step, "suffer")) {
      suffer();
    } else {
      CHECK(IS(*step, "delete") && H5Fdelete(name, fapl) >= 0);
    }
  }
  return has_mpi ? MPI_Finalize() : 0;
}
