// Worlds, files, groups and rounds of blocks in gabion.h, used well and badly. runtime.c has the
// rest. Usage: interface [SERVICE_MEMORY SERVED_PATH]

#include <gabion.h>

#include "check.h"
#include <errno.h>
#include <stdatomic.h>
#include <string.h>

enum { BLOCK_COUNT = 12 };

typedef struct {
  const gabion_world *world;
  uint32_t rank, count;
} place;

static char **service;

static void null_handles_are_refused(void) {
  uint32_t number;
  uint64_t bytes;
  size_t count;
  int flag;
  void *block;
  const void *data;
  gabion_neighbor neighbor = {0};
  gabion_file *file = (gabion_file *)&flag;
  gabion_request *request;
  gabion_group *group;
  gabion_bytes *received;
  gabion_master *master;
  gabion_status statuses[] = {
      gabion_world_create(NULL, NULL),
      gabion_world_adopt_fortran(0, NULL, NULL),
      gabion_world_run(NULL, NULL, NULL),
      gabion_world_close(NULL),
      gabion_world_rank(NULL, &number),
      gabion_world_rank_count(NULL, &number),
      gabion_world_barrier(NULL),
      gabion_world_check(NULL),
      gabion_world_abort(NULL, NULL),
      gabion_file_open(NULL, "a", GABION_OPEN_READ, NULL, &file),
      gabion_file_close(NULL, 0),
      gabion_file_read(NULL, 0, &flag, 1),
      gabion_file_write(NULL, 0, &flag, 1),
      gabion_file_read_vectored(NULL, NULL, 0),
      gabion_file_write_vectored(NULL, NULL, 0),
      gabion_file_size(NULL, &bytes),
      gabion_file_set_size(NULL, 0),
      gabion_file_sync(NULL),
      gabion_file_start_read(NULL, 0, &flag, 1, &request),
      gabion_file_start_write(NULL, 0, &flag, 1, &request),
      gabion_file_crc32c(NULL, 0, 0, NULL),
      gabion_file_scan(NULL, 0, 0, GABION_VALUE_U8, NULL, NULL, NULL),
      gabion_file_read_box(NULL, 0, 1, 0, NULL, NULL, NULL, NULL, 0),
      gabion_file_copy(NULL, 0, 0, NULL, 0),
      gabion_file_lend_buffer(NULL, 0, NULL, NULL),
      gabion_buffer_free(NULL),
      gabion_request_test(NULL, &flag),
      gabion_request_wait(NULL),
      gabion_bytes_get(NULL, 0, &data, &count),
      gabion_bytes_free(NULL),
      gabion_group_join(NULL, NULL, &group),
      gabion_group_leave(NULL),
      gabion_group_broadcast(NULL, 0, NULL, 0),
      gabion_group_receive(NULL, 0, 0, 0, &number, &received),
      gabion_group_barrier(NULL, NULL),
      gabion_group_allgather(NULL, NULL, NULL, 0, &received),
      gabion_group_fence(NULL, NULL),
      gabion_group_set_attribute(NULL, "a", NULL, 0),
      gabion_group_commit(NULL),
      gabion_group_get_attribute(NULL, 0, "a", 0, &received),
      gabion_saver_write(NULL, NULL, 0),
      gabion_loader_read(NULL, NULL, 0),
      gabion_context_id(NULL, &number),
      gabion_context_neighbor_count(NULL, &count),
      gabion_context_neighbor(NULL, 0, &neighbor),
      gabion_context_send(NULL, &neighbor, NULL, 0),
      gabion_context_receive(NULL, NULL, NULL),
      gabion_master_create(NULL, NULL, &master),
      gabion_master_destroy(NULL),
      gabion_master_add(NULL, 0, NULL, NULL, 0),
      gabion_master_get(NULL, 0, &block),
      gabion_master_for_each(NULL, NULL, NULL),
      gabion_master_exchange(NULL),
      gabion_master_add_grid(NULL, NULL, NULL, NULL),
      gabion_master_reduce(NULL, GABION_REDUCE_ALL, 1, 2, NULL, NULL),
      gabion_master_all_reduce(NULL, NULL, NULL, NULL, NULL, 0),
  };
  for (size_t i = 0; i < sizeof statuses / sizeof *statuses; i++) {
    CHECK(statuses[i] == GABION_ERROR_USAGE);
  }
  CHECK(file == NULL && strstr(gabion_last_error(), "is null"));
}

static void options_may_be_older_or_newer(void) {
  struct {
    gabion_world_options known;
    uint64_t later;
  } options = {.known = {.size = sizeof options, .is_local = 1}, .later = 1};
  gabion_world *world;
  REFUSED(gabion_world_create(&options.known, &world), "does not know");
  options.later = 0;
  OK(gabion_world_create(&options.known, &world));
  OK(gabion_world_close(world));
  options.known.radix = 1;
  REFUSED(gabion_world_create(&options.known, &world), "radix");
  options.known.size = 0;
  REFUSED(gabion_world_create(&options.known, &world), "sizeof");
  // MPI is not running, or not built in.
  CHECK(gabion_world_adopt_fortran(0, NULL, &world) != GABION_OK &&
        strstr(gabion_last_error(), "MPI"));
}

static void files_work(place own, const char *path, gabion_file_options options) {
  gabion_file *file;
  gabion_request *request;
  uint8_t mine[3] = {(uint8_t)own.rank, 7, 8}, read[2][2];
  uint64_t start = 3 * (uint64_t)own.rank, next = 3 * (uint64_t)((own.rank + 1) % own.count), bytes;
  OK(gabion_file_open(own.world, path, GABION_OPEN_CREATE_SET, &options, &file));
  gabion_write_range writes[] = {{start, mine + 1, 2}, {start, mine, 1}, {start, NULL, 0}};
  OK(gabion_file_write_vectored(file, writes, 3));
  OK(gabion_file_start_write(file, start + 2, mine + 1, 1, &request));
  REFUSED(gabion_file_close(file, GABION_CLOSE_KEEP), "not been waited for");
  for (int is_done = 0; !is_done;) {
    OK(gabion_request_test(request, &is_done));
  }
  OK(gabion_request_wait(request));
  gabion_write_range bad[] = {{start, mine + 2, 1}, {0, NULL, 1}};
  REFUSED(gabion_file_write_vectored(file, bad, 2), "null");
  REFUSED(gabion_file_write(file, 0, mine, SIZE_MAX), "length");
  FAILS(gabion_file_write(file, UINT64_MAX, mine, 1), GABION_ERROR_STORAGE, "range");
  REFUSED(gabion_file_close(file, 9), "GABION_CLOSE_");
  OK(gabion_file_sync(file));
  OK(gabion_file_close(file, GABION_CLOSE_SYNC));

  OK(gabion_file_open(own.world, path, GABION_OPEN_UPDATE, &options, &file));
  gabion_read_range reads[] = {{next, read[0], 2}, {next + 1, read[1], 2}};
  OK(gabion_file_read_vectored(file, reads, 2));
  CHECK(read[0][0] == next / 3 && read[0][1] == 8 && read[1][0] == 8 && read[1][1] == 7);
  OK(gabion_file_size(file, &bytes));
  CHECK(bytes == 3 * (uint64_t)own.count);
  OK(gabion_world_barrier(own.world));
  OK(gabion_file_set_size(file, 2));
  OK(gabion_file_start_read(file, 1, read[0], 2, &request));
  OK(gabion_request_wait(request));
  CHECK(read[0][0] == 8 && read[0][1] == 0);
  OK(gabion_file_close(file, GABION_CLOSE_KEEP));
}

static void work_is_done_near_storage(place own, const char *path, gabion_file_options options) {
  gabion_file *file;
  gabion_buffer *buffer;
  void *lent;
  const uint64_t start = 100 * (uint64_t)own.rank;
  options.checksums = 1;
  OK(gabion_file_open(own.world, path, GABION_OPEN_CREATE_SET, &options, &file));
  OK(gabion_file_lend_buffer(file, 9, &buffer, &lent));
  memcpy(lent, "123456789", 9); // NOLINT(bugprone-not-null-terminated-result)
  OK(gabion_file_write(file, start, lent, 9));
  OK(gabion_buffer_free(buffer));
  OK(gabion_file_copy(file, start, 9, file, start + 50));
  FAILS(gabion_file_copy(file, start, 9, file, start + 8), GABION_ERROR_STORAGE, "overlap");

  uint32_t crc;
  OK(gabion_file_crc32c(file, start + 50, 9, &crc));
  CHECK(crc == 0xe3069283);

  const uint64_t shape[] = {3, 3}, starts[] = {1, 1}, counts[] = {2, 2};
  char box[4];
  OK(gabion_file_read_box(file, start, 1, 2, shape, starts, counts, box, sizeof box));
  CHECK(memcmp(box, "5689", sizeof box) == 0);
  REFUSED(gabion_file_read_box(file, start, 1, 2, shape, shape, counts, box, 4), "is no box");

  gabion_scan_options scan = {.size = sizeof scan, .bin_count = 2, .low = '1', .high = '8'};
  gabion_summary summary;
  uint64_t histogram[2];
  scan.center = '5';
  OK(gabion_file_scan(file, start, 9, GABION_VALUE_I8, &scan, &summary, histogram));
  CHECK(summary.count == 9 && summary.min == '1' && (int8_t)summary.integer_max == '9');
  CHECK(summary.sum == 9 * '5' && summary.sum_of_squares == 60);
  CHECK(histogram[0] == 4 && histogram[1] == 4);
  OK(gabion_file_scan(file, start, 4, GABION_VALUE_U16, NULL, &summary, NULL));
  CHECK(summary.max == '7' + 256 * '8');
  REFUSED(gabion_file_scan(file, 0, 1, GABION_VALUE_U8, &scan, &summary, NULL), "null");
  REFUSED(gabion_file_scan(file, 0, 1, 0, NULL, &summary, NULL), "GABION_VALUE_");
  OK(gabion_file_close(file, GABION_CLOSE_DISCARD));
}

static void file_errors_have_their_cause(place own) {
  gabion_file *file;
  gabion_file_options options = {.size = sizeof options, .placement = 77};
  REFUSED(gabion_file_open(own.world, "gone", GABION_OPEN_READ, &options, &file), "GABION_PLACE_");
  REFUSED(gabion_file_open(own.world, "gone", 0, NULL, &file), "GABION_OPEN_");
  // A program from before that field leaves it at its default.
  options.size = offsetof(gabion_file_options, placement);
  OK(gabion_file_open(own.world, "gone", GABION_OPEN_CREATE, &options, &file));
  OK(gabion_file_close(file, GABION_CLOSE_DISCARD));
  FAILS(gabion_file_open(own.world, "gone", GABION_OPEN_READ, NULL, &file), GABION_ERROR_STORAGE,
        "gone");
  CHECK(gabion_last_errno() == ENOENT);
}

// Frees `received`, after checking one part of it.
static void expect(gabion_bytes *received, size_t index, uint32_t value) {
  const void *data;
  size_t bytes;
  OK(gabion_bytes_get(received, index, &data, &bytes));
  CHECK(bytes == sizeof value && memcmp(data, &value, bytes) == 0);
  REFUSED(gabion_bytes_get(received, 1000, &data, &bytes), "no part");
  OK(gabion_bytes_free(received));
}

static void groups_work(place own) {
  gabion_group *group;
  gabion_bytes *received;
  uint32_t last = own.count - 1, sender, pair[] = {last, 0};
  gabion_group_options options = {sizeof options, "bush"};
  REFUSED(gabion_group_join(own.world, &options, &group), "binomial");
  options.mode = "binomial";
  OK(gabion_group_join(own.world, &options, &group));
  if (own.rank == last) {
    OK(gabion_group_broadcast(group, 5, &last, sizeof last));
  }
  OK(gabion_group_receive(group, GABION_ANY_RANK, 5, GABION_FOREVER, &sender, &received));
  CHECK(sender == last);
  expect(received, 0, last);
  FAILS(gabion_group_receive(group, 0, 5, 1, &sender, &received), GABION_ERROR_TIMEOUT, "in time");
  REFUSED(gabion_group_receive(group, own.count, 5, 1, &sender, &received), "no rank");
  REFUSED(gabion_group_broadcast(group, 14, NULL, 0), "reserved");

  OK(gabion_group_set_attribute(group, "early", &own.rank, sizeof own.rank));
  REFUSED(gabion_group_set_attribute(group, "\xff", NULL, 0), "UTF-8");
  OK(gabion_group_fence(group, NULL));
  OK(gabion_group_get_attribute(group, last, "early", 0, &received));
  expect(received, 0, last);
  OK(gabion_group_get_attribute(group, last, "late", 0, &received));
  CHECK(received == NULL);
  OK(gabion_group_set_attribute(group, "late", &own.rank, sizeof own.rank));
  OK(gabion_group_commit(group));
  OK(gabion_group_get_attribute(group, 0, "late", GABION_FOREVER, &received));
  expect(received, 0, 0);

  gabion_fence_options ends = {.size = sizeof ends, .ranks = pair, .rank_count = 2, .context = 3};
  if (own.rank == 0 || own.rank == last) {
    OK(gabion_group_allgather(group, &ends, &own.rank, sizeof own.rank, &received));
    expect(received, 0, last);
  } else {
    REFUSED(gabion_group_barrier(group, &ends), "not in the group");
  }
  if (own.rank == 0) {
    ends.timeout_ms = 5;
    FAILS(gabion_group_barrier(group, &ends), GABION_ERROR_TIMEOUT, "timed out");
  }
  OK(gabion_group_barrier(group, NULL));
  OK(gabion_group_leave(group));
}

// A block is one number. The master's `user` counts those that are alive.
static gabion_status new_block(uint64_t value, void *alive, void **block) {
  CHECK((*block = malloc(sizeof value)) != NULL);
  memcpy(*block, &value, sizeof value);
  ++*(atomic_int *)alive;
  return GABION_OK;
}

static void destroy(void *block, void *alive) {
  free(block);
  --*(atomic_int *)alive;
}

static uint64_t measure(void *block, void *alive) { return sizeof(uint64_t); }

static gabion_status save(void *block, const gabion_saver *saver, void *alive) {
  return gabion_saver_write(saver, block, sizeof(uint64_t));
}

static gabion_status load(const gabion_loader *loader, void *alive, void **block) {
  uint64_t value, excess;
  OK(gabion_loader_read(loader, &value, sizeof value));
  REFUSED(gabion_loader_read(loader, &excess, 1), "more than");
  return new_block(value, alive, block);
}

static gabion_status make(const gabion_cell *cell, void *alive, void **block) {
  CHECK(cell->id == cell->position[0] + 4 * cell->position[1]);
  CHECK(cell->core_min[1] == 10 * (int64_t)cell->position[1] && cell->core_max[2] == 1);
  CHECK(cell->bounds_min[0] == cell->core_min[0] - 2 && cell->bounds_max[1] == cell->core_max[1]);
  return new_block(cell->id, alive, block);
}

static gabion_status add(const gabion_neighbor *from, const void *data, size_t bytes, void *sum) {
  CHECK(bytes == sizeof(uint64_t) && (uintptr_t)data % 16 == 0);
  *(uint64_t *)sum += *(const uint64_t *)data;
  return GABION_OK;
}

static gabion_status sum_step(void *block, const gabion_context *context, const gabion_step *step,
                              void *user) {
  CHECK((step->round == 0) == (step->incoming_count == 0) &&
        step->is_last == (step->outgoing_count == 0));
  *(uint64_t *)block *= step->round == 0;
  OK(gabion_context_receive(context, add, block));
  for (size_t i = 0; i < step->outgoing_count; i++) {
    gabion_neighbor to = {.block = step->outgoing[i]};
    OK(gabion_context_send(context, &to, block, sizeof(uint64_t)));
  }
  return GABION_OK;
}

static gabion_status look_around(void *block, const gabion_context *context, void *master) {
  uint32_t id;
  size_t count;
  gabion_neighbor neighbor;
  OK(gabion_context_id(context, &id));
  OK(gabion_context_neighbor_count(context, &count));
  CHECK(*(uint64_t *)block == 66 && count == (id / 4 == 1 ? 8 : 5));
  OK(gabion_context_neighbor(context, 0, &neighbor));
  CHECK(neighbor.direction[0] == -1 && neighbor.wrap[0] == -(id % 4 == 0));
  REFUSED(gabion_context_neighbor(context, count, &neighbor), "no neighbour");
  REFUSED(gabion_master_exchange(master), "another call");
  REFUSED(gabion_master_destroy(master), "another call");
  return GABION_OK;
}

static gabion_status contribute(void *block, void *value, void *user) {
  memcpy(value, block, sizeof(uint64_t));
  return GABION_OK;
}

static void append_digit(void *total, const void *next, void *user) {
  *(uint64_t *)total = *(uint64_t *)total * 16 + *(const uint64_t *)next;
}

static void blocks_work(place own) {
  atomic_int alive = 0;
  gabion_master *master;
  gabion_master_options options = {.size = sizeof options,
                                   .resident_block_count = 2,
                                   .thread_count = 2,
                                   .spill_dir = ".",
                                   .destroy = destroy,
                                   .user = &alive};
  REFUSED(gabion_master_create(own.world, &options, &master), "`save`");
  options.measure = measure, options.save = save, options.load = load;
  OK(gabion_master_create(own.world, &options, &master));
  gabion_grid grid = {sizeof grid, 5, BLOCK_COUNT, {40, 30, 99}, {2}, {4}, {1}};
  REFUSED(gabion_master_add_grid(master, &grid, make, &alive), "1 to 4 axes");
  grid.axis_count = 2;
  OK(gabion_master_add_grid(master, &grid, make, &alive));
  uint64_t digits;
  OK(gabion_master_all_reduce(master, contribute, append_digit, NULL, &digits, sizeof digits));
  CHECK(digits == 0x0123456789ab);
  REFUSED(gabion_master_reduce(master, 0, BLOCK_COUNT, 2, sum_step, NULL), "GABION_REDUCE_");
  OK(gabion_master_reduce(master, GABION_REDUCE_SWAP, BLOCK_COUNT, 3, sum_step, NULL));
  OK(gabion_master_for_each(master, look_around, master));
  OK(gabion_master_destroy(master));
  CHECK(alive == 0);

  void *block;
  OK(gabion_master_create(own.world, &options, &master));
  for (uint32_t i = 0; i < 4; i++) {
    OK(new_block(i, &alive, &block));
    OK(gabion_master_add(master, own.rank + i * own.count, block, NULL, 0));
  }
  OK(new_block(9, &alive, &block));
  REFUSED(gabion_master_add(master, own.rank, block, NULL, 0), "already");
  OK(gabion_master_get(master, own.rank + own.count, &block));
  CHECK(*(uint64_t *)block == 1 && alive <= 2);
  OK(gabion_master_destroy(master));
  CHECK(alive == 0);
}

static gabion_status use_everything(const gabion_world *world, void *user) {
  place own = {world};
  OK(gabion_world_rank(world, &own.rank));
  OK(gabion_world_rank_count(world, &own.count));
  REFUSED(gabion_world_rank(world, NULL), "`rank` is null");
  REFUSED(gabion_world_close((gabion_world *)world), "lends");
  gabion_file_options options = {.size = sizeof options, .stripe_bytes = 2, .subfile_count = 3};
  for (options.placement_count = 2; options.placement <= GABION_PLACE_DIRECT; options.placement++) {
    files_work(own, "set", options);
  }
  if (service[0] != NULL) {
    gabion_file_options served = {.size = sizeof options, .offload = service[0]};
    files_work(own, service[1], served);
    work_is_done_near_storage(own, service[1], served);
  }
  options.placement = 0;
  work_is_done_near_storage(own, "checked", options);
  file_errors_have_their_cause(own);
  groups_work(own);
  blocks_work(own);
  return gabion_world_check(world);
}

static gabion_status refuse(void *block, const gabion_context *context, void *message) {
  return message == NULL ? 42 : gabion_fail(message);
}

// The last rank fails in a pass, while the others wait for it.
static gabion_status fail_in_a_pass(const gabion_world *world, void *message) {
  gabion_master *master;
  uint32_t rank;
  OK(gabion_world_rank(world, &rank));
  gabion_status status = gabion_master_create(world, NULL, &master);
  if (status != GABION_OK) {
    return status;
  }
  if (rank == 1) {
    OK(gabion_master_add(master, 1, NULL, NULL, 0));
    CHECK(gabion_master_for_each(master, refuse, message) == GABION_ERROR_CALLBACK);
  }
  status = gabion_master_exchange(master);
  OK(gabion_master_destroy(master));
  return status;
}

static gabion_status give_up(const gabion_world *world, void *user) {
  OK(gabion_world_abort(world, "no luck"));
  return gabion_world_barrier(world);
}

int main(int argc, char **argv) {
  service = argv + 1;
  int is_launched = getenv("PMIX_RANK") != NULL || getenv("PMI_RANK") != NULL;
  CHECK(strchr(gabion_version(), '.') && gabion_has_mpi() == is_launched);
  null_handles_are_refused();
  options_may_be_older_or_newer();
  gabion_world_options options = {.size = sizeof options, .rank_count = 3, .ranks_per_node = 2};
  OK(gabion_world_run(&options, use_everything, NULL));
  FAILS(gabion_world_run(&options, fail_in_a_pass, "too cold"), GABION_ERROR_RANK_FAILED,
        "rank 1: too cold");
  FAILS(gabion_world_run(&options, fail_in_a_pass, NULL), GABION_ERROR_RANK_FAILED,
        "`work` returned 42");
  FAILS(gabion_world_run(&options, give_up, NULL), GABION_ERROR_RANK_FAILED, "no luck");
  return 0;
}
