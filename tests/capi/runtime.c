// The calls of gabion.h that a whole simulation needs, on three ranks, with blocks that spill.
// Usage: runtime

#include <gabion.h>

#include "check.h"
#include <math.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

enum { BLOCK_COUNT = 6, ITEM_COUNT = 50 };

typedef struct {
  const gabion_world *world;
  uint32_t rank, count;
} place;

// 20 bytes, so that it is no whole number of words.
typedef struct {
  float x, y;
  uint32_t key, origin, check;
} item;

typedef struct {
  size_t bytes;
  void *data;
} block;

static atomic_int alive;

static block *new_block(size_t bytes) {
  block *made = malloc(sizeof *made);
  CHECK(made != NULL);
  *made = (block){bytes, calloc(bytes + 1, 1)};
  alive++;
  return made;
}

static void destroy(void *own, void *user) {
  free(((block *)own)->data);
  free(own);
  alive--;
}

static uint64_t measure(void *own, void *user) { return ((block *)own)->bytes; }

static gabion_status save(void *saved, const gabion_saver *saver, void *user) {
  const block *own = saved;
  OK(gabion_saver_write(saver, &own->bytes, sizeof own->bytes));
  return gabion_saver_write(saver, own->data, own->bytes);
}

static gabion_status load(const gabion_loader *loader, void *user, void **loaded) {
  size_t bytes;
  uint64_t limit_bytes;
  OK(gabion_loader_read(loader, &bytes, sizeof bytes));
  OK(gabion_loader_limit(loader, &limit_bytes));
  CHECK(bytes < limit_bytes);
  block *own = *loaded = new_block(bytes);
  return gabion_loader_read(loader, own->data, bytes);
}

static gabion_status load_over(const gabion_loader *loader, void *spare, void *user,
                               void **loaded) {
  destroy(spare, user);
  return load(loader, user, loaded);
}

static gabion_master_options spilling(void) {
  return (gabion_master_options){.size = sizeof(gabion_master_options),
                                 .resident_block_count = 1,
                                 .thread_count = 2,
                                 .spill_dir = ".",
                                 .destroy = destroy,
                                 .measure = measure,
                                 .save = save,
                                 .load = load,
                                 .load_over = load_over};
}

static gabion_master *new_master(place own, gabion_master_options options) {
  gabion_master *master;
  OK(gabion_master_create(own.world, &options, &master));
  return master;
}

static gabion_file *open_file(place own, const char *path, int mode) {
  gabion_file *file;
  OK(gabion_file_open(own.world, path, mode, NULL, &file));
  return file;
}

// `user` points to the size of a value.
static gabion_status find(void *own, void *user, void **data, size_t *count) {
  *data = ((block *)own)->data;
  *count = ((block *)own)->bytes / *(size_t *)user;
  return GABION_OK;
}

static size_t ITEM_BYTES = sizeof(item), POINT_BYTES = 3 * sizeof(int16_t);

static void collectives_work(place own) {
  int16_t sums[] = {1, (int16_t)own.rank};
  OK(gabion_world_all_reduce(own.world, sums, 2, GABION_VALUE_I16, GABION_COMBINE_SUM));
  CHECK(sums[0] == 3 && sums[1] == 3);
  double ends[] = {own.rank, own.rank == 1 ? NAN : 0};
  OK(gabion_world_all_reduce(own.world, ends, 2, GABION_VALUE_F64, GABION_COMBINE_MAX));
  CHECK(ends[0] == 2 && isnan(ends[1]));
  uint8_t least = 9 - own.rank, all[3];
  OK(gabion_world_all_gather(own.world, &least, 1, all, sizeof all));
  OK(gabion_world_all_reduce(own.world, &least, 1, GABION_VALUE_U8, GABION_COMBINE_MIN));
  CHECK(least == 7 && all[0] == 9 && all[2] == 7);
  uint32_t root = own.rank;
  OK(gabion_world_broadcast(own.world, 2, &root, sizeof root));
  CHECK(root == 2);
  REFUSED(gabion_world_all_reduce(own.world, sums, 2, GABION_VALUE_I16, 0), "GABION_COMBINE_");
  REFUSED(gabion_world_all_gather(own.world, &least, 1, all, 2), "do not fill");
}

static size_t count_subfiles(const char *path) {
  gabion_bytes *paths;
  size_t count, bytes;
  const void *text;
  OK(gabion_list_subfiles(path, NULL, &paths));
  OK(gabion_bytes_count(paths, &count));
  for (size_t index = 0; index < count; index++) {
    OK(gabion_bytes_get(paths, index, &text, &bytes));
    CHECK(strlen(text) == bytes && access(text, R_OK) == 0);
  }
  OK(gabion_bytes_free(paths));
  return count;
}

static void a_file_is_overwritten_in_place_and_exported(void) {
  gabion_world *alone;
  OK(gabion_world_create(&(gabion_world_options){sizeof(gabion_world_options), .is_local = 1},
                         &alone));
  gabion_file_options options = {sizeof options, 2, 3, .placement = GABION_PLACE_DIRECT};
  gabion_file *file, *imported;
  OK(gabion_file_open(alone, "live", GABION_OPEN_OVERWRITE_SET, &options, &file));
  CHECK(count_subfiles("live") == 3);
  gabion_bytes *exported;
  const void *data;
  size_t bytes;
  OK(gabion_file_export(file, &exported));
  OK(gabion_bytes_get(exported, 0, &data, &bytes));
  REFUSED(gabion_file_import(alone, data, bytes - 1, &imported), "not a");
  OK(gabion_file_import(alone, data, bytes, &imported));
  OK(gabion_bytes_free(exported));
  char text[8] = "";
  OK(gabion_file_write(imported, 0, "striped", 7));
  OK(gabion_file_close(imported, GABION_CLOSE_KEEP));
  gabion_request *request;
  OK(gabion_file_start_read(file, 0, text, 7, &request));
  OK(gabion_file_request_count(file, &bytes));
  OK(gabion_file_drop(file));
  OK(gabion_request_wait(request));
  CHECK(bytes == 1 && strcmp(text, "striped") == 0);
  OK(gabion_file_open(alone, "live", GABION_OPEN_OVERWRITE, NULL, &file));
  CHECK(count_subfiles("live") == 0);
  REFUSED(gabion_file_export(file, &exported), "direct");
  OK(gabion_file_close(file, GABION_CLOSE_KEEP));
  OK(gabion_world_close(alone));
}

static void departures_are_reported(place own) {
  gabion_group *group;
  gabion_departure news;
  OK(gabion_group_join(own.world, NULL, &group));
  OK(gabion_group_next_departure(group, 0, &news));
  CHECK(news.kind == GABION_DEPARTURE_NONE);
  OK(gabion_group_barrier(group, NULL));
  OK(gabion_world_barrier(own.world));
  if (own.rank == 2) {
    OK(gabion_group_crash(group));
  } else {
    OK(gabion_group_next_departure(group, GABION_FOREVER, &news));
    CHECK(news.kind == GABION_DEPARTURE_LOST && news.rank == 2);
  }
  if (own.rank == 0) {
    OK(gabion_group_next_departure(group, GABION_FOREVER, &news));
    CHECK(news.kind == GABION_DEPARTURE_LEFT && news.rank == 1);
  }
  if (own.rank != 2) {
    OK(gabion_group_leave(group));
  }
  OK(gabion_world_barrier(own.world));
}

// A periodic domain of 7 x 6 points from (-2, 10) on. A value is three numbers, and names its
// point.
static const gabion_grid GRID = {sizeof GRID, 2,      BLOCK_COUNT, {7, 6},  {1, 2},
                                 {0},         {1, 1}, {0},         {-2, 10}};

static int16_t name_of(int64_t x, int64_t y) { return (int16_t)((x + 9) % 7 * 6 + (y - 4) % 6); }

static gabion_status make_tile(const gabion_cell *cell, void *fills, void **made) {
  size_t count, index, strides[4];
  OK(gabion_cell_point_count(cell, &count));
  OK(gabion_cell_strides(cell, strides));
  CHECK(strides[0] == (size_t)(cell->bounds_max[1] - cell->bounds_min[1]) && strides[1] == 1);
  REFUSED(gabion_cell_index_of(cell, (int64_t[4]){99}, &index), "no point");
  block *own = *made = new_block(count * POINT_BYTES);
  for (int64_t x = cell->core_min[0]; x < cell->core_max[0] && fills != NULL; x++) {
    for (int64_t y = cell->core_min[1]; y < cell->core_max[1]; y++) {
      uint32_t owner;
      OK(gabion_grid_block_at(&GRID, (int64_t[]){x, y}, &owner));
      OK(gabion_cell_index_of(cell, (int64_t[4]){x, y}, &index));
      ((int16_t *)own->data)[3 * index + 2] = name_of(x, y);
      CHECK(owner == cell->id);
    }
  }
  return GABION_OK;
}

static gabion_status check_tile(void *tile, const gabion_context *context, void *user) {
  gabion_cell cell;
  OK(gabion_context_cell(context, &cell));
  const int16_t *value = ((block *)tile)->data;
  for (int64_t x = cell.bounds_min[0]; x < cell.bounds_max[0]; x++) {
    for (int64_t y = cell.bounds_min[1]; y < cell.bounds_max[1]; y++, value += 3) {
      CHECK(value[2] == name_of(x, y));
    }
  }
  return GABION_OK;
}

static gabion_status trade_halo(void *tile, const gabion_context *context, uint32_t step,
                                void *user) {
  gabion_array array = {((block *)tile)->data, ((block *)tile)->bytes / POINT_BYTES, POINT_BYTES};
  return step == 0 ? gabion_context_send_halo(context, &array, 1)
                   : gabion_context_receive_halo(context, &array, 1);
}

static void restore_and_check(place own, const char *path) {
  gabion_master_options options = spilling();
  options.assigner = GABION_ASSIGN_ROUND_ROBIN;
  gabion_master *master = new_master(own, options);
  gabion_bytes *state;
  const void *text;
  size_t bytes;
  OK(gabion_master_restore(master, open_file(own, path, GABION_OPEN_READ), &state));
  OK(gabion_bytes_get(state, 0, &text, &bytes));
  CHECK(bytes == 6 && memcmp(text, "step 7", bytes) == 0);
  OK(gabion_bytes_free(state));
  OK(gabion_master_for_each(master, check_tile, NULL));
  OK(gabion_master_destroy(master));
}

static void halos_arrays_and_checkpoints_work(place own) {
  const gabion_field field = {POINT_BYTES, find, &POINT_BYTES};
  gabion_master *master = new_master(own, spilling());
  OK(gabion_master_add_grid(master, &GRID, make_tile, "fills"));
  OK(gabion_master_exchange_halo(master, &field, 1));
  OK(gabion_master_for_each(master, check_tile, NULL));
  gabion_file *file = open_file(own, "array", GABION_OPEN_CREATE);
  OK(gabion_master_write_array(master, file, 2, &field));
  int16_t last[3];
  OK(gabion_file_read(file, 2 + 41 * POINT_BYTES, last, sizeof last));
  CHECK(last[2] == name_of(4, 15));
  OK(gabion_master_checkpoint(master, open_file(own, "now", GABION_OPEN_CREATE), "step 7", 6));
  OK(gabion_master_start_checkpoint(master, open_file(own, "soon", GABION_OPEN_CREATE_SET),
                                    "step 7", 6));
  OK(gabion_master_finish_checkpoint(master));
  OK(gabion_master_destroy(master));
  restore_and_check(own, "now");
  restore_and_check(own, "soon");

  gabion_grid other = GRID;
  other.block_count = 2;
  master = new_master(own, spilling());
  OK(gabion_master_add_grid(master, &other, make_tile, NULL));
  OK(gabion_master_read_array(master, file, 2, &field));
  OK(gabion_master_iterate(master, 2, trade_halo, NULL));
  OK(gabion_master_for_each(master, check_tile, NULL));
  OK(gabion_master_destroy(master));

  OK(gabion_master_create(own.world, NULL, &master));
  REFUSED(gabion_master_checkpoint(master, file, NULL, 0), "`save` and `load`");
  OK(gabion_master_destroy(master));
  OK(gabion_file_close(file, GABION_CLOSE_DISCARD));
}

static gabion_status link_ring(uint32_t id, const gabion_link *link, void *user) {
  return gabion_link_push(link, &(gabion_neighbor){(id + 1) % BLOCK_COUNT});
}

static gabion_status make_counter(uint32_t id, void *user, void **made) {
  *made = new_block(sizeof(uint64_t));
  return GABION_OK;
}

static uint64_t *counter_of(void *own) { return ((block *)own)->data; }

static gabion_status add(const gabion_neighbor *from, const void *data, size_t bytes, void *sum) {
  *(uint64_t *)sum += *(const uint64_t *)data;
  return GABION_OK;
}

// A token has the hops that it has left. Block 0 spends three turns before it starts one.
static gabion_status pass_token(void *own, const gabion_context *context, void *user,
                                int *is_busy) {
  uint32_t id;
  uint64_t hop_count = 0;
  OK(gabion_context_id(context, &id));
  OK(gabion_context_receive(context, add, &hop_count));
  *counter_of(own) += hop_count > 0 || id == 0;
  *is_busy = id == 0 && *counter_of(own) < 3;
  hop_count = id == 0 && *counter_of(own) == 3 ? 2 * BLOCK_COUNT + 1 : hop_count;
  if (hop_count-- > 1) {
    OK(id % 2 == 0 ? gabion_context_send_to_neighbor(context, 0, &hop_count, sizeof hop_count)
                   : gabion_context_scatter(context, &hop_count, sizeof hop_count));
  }
  return GABION_OK;
}

static void write_counter(void *data, size_t bytes, void *counter) { memcpy(data, counter, bytes); }

static gabion_status tell_all(void *own, const gabion_context *context, void *user) {
  for (uint32_t to = 0; to < BLOCK_COUNT; to++) {
    OK(gabion_context_send_with(context, &(gabion_neighbor){to}, 8, write_counter,
                                counter_of(own)));
  }
  return GABION_OK;
}

static gabion_status tell_block_4(void *own, const gabion_context *context, void *user) {
  return gabion_context_send_to_block(context, 4, counter_of(own), sizeof(uint64_t));
}

static gabion_status expect_sum(void *own, const gabion_context *context, void *expected) {
  uint64_t sum = 0;
  OK(gabion_context_receive(context, add, &sum));
  CHECK(sum == *(uint64_t *)expected);
  return GABION_OK;
}

static int is_idle(const gabion_peek *peek, void *user) { return peek->message_count == 0; }
static uint64_t some_scratch(const gabion_peek *peek, void *user) { return peek->message_bytes; }

static gabion_status check_swap(void *own, const gabion_context *context, const gabion_step *step,
                                void *user) {
  gabion_range part, portion;
  OK(gabion_context_part(context, 60, &part));
  CHECK(!step->is_last || part.end - part.start == 60 / BLOCK_COUNT);
  for (size_t i = 0; i < step->outgoing_count; i++) {
    OK(gabion_context_portion(context, 60, step->outgoing[i], &portion));
    CHECK(portion.start == part.start + i * (part.end - part.start) / step->outgoing_count);
    OK(gabion_context_send_to_block(context, step->outgoing[i], counter_of(own), 8));
  }
  REFUSED(gabion_context_portion(context, 60, 99, &portion), "not among");
  return gabion_context_receive(context, add, &(uint64_t){0});
}

static uint64_t weigh_evenly(void *own, void *user) { return 1; }

static size_t local_count(const gabion_master *master) {
  size_t count;
  OK(gabion_master_local_count(master, &count));
  return count;
}

static void blocks_talk_and_move(place own) {
  gabion_master_options options = spilling();
  options.assigner = GABION_ASSIGN_TABLE;
  gabion_master *master;
  REFUSED(gabion_master_create(own.world, &options, &master), "`block_count`");
  options.block_count = BLOCK_COUNT;
  options.ranks = (uint32_t[]){2, 2, 2, 2, 1, 2};
  master = new_master(own, options);
  OK(gabion_master_add_all(master, BLOCK_COUNT, link_ring, make_counter, NULL));
  const size_t counts[] = {0, 1, 5};
  CHECK(local_count(master) == counts[own.rank]);

  // Each block sees the token twice, and block 0 has had three turns before.
  uint64_t total = 2 * BLOCK_COUNT + 3;
  OK(gabion_master_iexchange(master, pass_token, NULL));
  OK(gabion_master_all_to_all(master, &(gabion_schedule){sizeof(gabion_schedule), BLOCK_COUNT, 2},
                              tell_all, NULL));
  OK(gabion_master_for_each(master, expect_sum, &total));

  OK(gabion_master_for_each(master, tell_block_4, NULL));
  OK(gabion_master_exchange(master));
  OK(gabion_master_move_blocks(master, &(gabion_move){4, 0}, own.rank == 2));
  uint32_t rank, id;
  OK(gabion_master_rank_of(master, 4, &rank));
  CHECK(rank == 0 && (own.rank != 0 || (gabion_master_id_at(master, 0, &id) == 0 && id == 4)));
  REFUSED(gabion_master_id_at(master, 9, &id), "local index");
  gabion_statistics before, after;
  OK(gabion_master_statistics(master, &before));
  OK(gabion_master_run(
      master, &(gabion_pass){sizeof(gabion_pass), expect_sum, is_idle, some_scratch, &total, 1}));
  OK(gabion_master_statistics(master, &after));
  CHECK(own.rank != 2 || (before.load_count > 0 && after.load_count == before.load_count));

  size_t moved_count;
  OK(gabion_master_balance(master, weigh_evenly, NULL, &moved_count));
  CHECK(moved_count == 3 && local_count(master) == 2);
  OK(gabion_master_balance(master, NULL, NULL, &moved_count));
  gabion_schedule schedule = {sizeof schedule, BLOCK_COUNT, 0, 1, 1};
  OK(gabion_master_reduce_by(master, GABION_REDUCE_SWAP, &schedule, check_swap, NULL));
  OK(gabion_master_destroy(master));
}

static const gabion_real_grid SQUARE = {
    sizeof SQUARE, 2, BLOCK_COUNT, {{0, 0}, {3, 2}}, {0.25, 0.25}};

static gabion_status make_items(const gabion_real_cell *cell, void *user, void **made) {
  uint32_t owner;
  OK(gabion_real_grid_block_at(
      &SQUARE, (double[]){cell->core.min[0] + 0.5, cell->core.min[1] + 0.5}, &owner));
  CHECK(owner == cell->id && cell->core.max[0] == cell->position[0] + 1);
  item *items = ((block *)(*made = new_block(ITEM_COUNT * sizeof(item))))->data;
  for (uint32_t i = 0; i < ITEM_COUNT; i++) {
    uint32_t origin = cell->id * ITEM_COUNT + i;
    items[i] = (item){(float)(origin * 37 % 300) / 100, (float)(origin * 11 % 300) / 300,
                      origin * 7 % 10, origin, ~origin};
  }
  return GABION_OK;
}

// The block's upper right corner touches the blocks above it and to its right.
static gabion_status look_near_corner(void *own, const gabion_context *context, void *user) {
  gabion_real_cell cell;
  size_t count, index;
  OK(gabion_context_real_cell(context, &cell));
  OK(gabion_context_local_index(context, &index));
  gabion_neighbor first;
  OK(gabion_context_neighbors_near(context, (double[4]){cell.core.max[0], cell.core.max[1]}, 0.1,
                                   &first, 1, &count));
  CHECK(index == cell.id % 2 &&
        count == (cell.position[0] < 2 ? 2U : 1U) * (2 - cell.position[1]) - 1);
  return GABION_OK;
}

static gabion_status resize(void *resized, size_t count, void *user) {
  block *own = resized;
  free(own->data);
  *own = (block){count * sizeof(item), malloc(count * sizeof(item) + 1)};
  return GABION_OK;
}

static int compare_keys(const void *a, const void *b, void *user) {
  return (int)((const item *)a)->key - (int)((const item *)b)->key;
}

static void position_of(const void *point, void *user, double *position) {
  position[0] = ((const item *)point)->x;
  position[1] = ((const item *)point)->y;
}

// The items of some blocks in a row. Their rank is their key, and then their origin.
typedef struct {
  uint32_t count, origin_sum, first_rank, last_rank;
  bool is_sorted;
} summary;

static void join(void *total, const void *next, void *user) {
  summary *a = total;
  const summary *b = next;
  *a = (summary){a->count + b->count, a->origin_sum + b->origin_sum, a->first_rank, b->last_rank,
                 a->is_sorted && b->is_sorted && a->last_rank < b->first_rank};
}

static gabion_status summarize(void *own, void *total, void *user) {
  const item *items = ((block *)own)->data;
  size_t count = ((block *)own)->bytes / sizeof(item);
  CHECK(count > ITEM_COUNT * 4 / 5 && count < ITEM_COUNT * 6 / 5);
  for (size_t i = 0; i < count; i++) {
    uint32_t rank = items[i].key * 1000 + items[i].origin;
    summary one = {1, items[i].origin, rank, rank, true};
    CHECK(items[i].check == ~items[i].origin);
    if (i == 0) {
      *(summary *)total = one;
    } else {
      join(total, &one, NULL);
    }
  }
  return GABION_OK;
}

// Checks that no item is lost, and says whether all are sorted.
static bool are_sorted(const gabion_master *master) {
  const uint32_t count = BLOCK_COUNT * ITEM_COUNT;
  summary all;
  OK(gabion_master_all_reduce(master, summarize, join, NULL, &all, sizeof all));
  CHECK(all.count == count && all.origin_sum == count * (count - 1) / 2);
  return all.is_sorted;
}

static gabion_status check_leaf(void *own, const gabion_context *context, void *tree) {
  uint32_t id, owner;
  gabion_box box, same;
  OK(gabion_context_id(context, &id));
  OK(gabion_context_box(context, &box));
  OK(gabion_tree_box(tree, id, &same));
  CHECK(box.min[0] == same.min[0] && box.max[1] == same.max[1]);
  const item *items = ((block *)own)->data;
  for (size_t i = 0; i < ((block *)own)->bytes / sizeof(item); i++) {
    OK(gabion_tree_block_at(tree, (double[]){items[i].x, items[i].y}, &owner));
    CHECK(owner == id && box.min[0] <= items[i].x && items[i].y <= box.max[1]);
  }
  size_t neighbor_count;
  OK(gabion_context_neighbor_count(context, &neighbor_count));
  CHECK(neighbor_count > 0);
  return GABION_OK;
}

static void items_are_sorted_and_partitioned(place own) {
  const gabion_field items = {sizeof(item), find, &ITEM_BYTES};
  gabion_master *master = new_master(own, spilling());
  OK(gabion_master_add_real_grid(master, &SQUARE, make_items, NULL));
  OK(gabion_master_for_each(master, look_near_corner, NULL));
  CHECK(!are_sorted(master));
  REFUSED(gabion_master_sort(master, &(gabion_field){257, find}, resize, compare_keys), "256");
  OK(gabion_master_sort(master, &items, resize, compare_keys));
  CHECK(are_sorted(master));

  gabion_tree *tree;
  gabion_partition how = {sizeof how, {{0, 0}, {2, 2}}, .axis_count = 2};
  REFUSED(gabion_master_partition(master, &how, &items, resize, position_of, &tree), "outside");
  CHECK(are_sorted(master));
  how.domain.max[0] = 3;
  OK(gabion_master_partition(master, &how, &items, resize, position_of, &tree));
  CHECK(!are_sorted(master));
  OK(gabion_master_for_each(master, check_leaf, tree));
  uint32_t none;
  OK(gabion_tree_block_at(tree, (double[]){5, 0}, &none));
  CHECK(none == GABION_NO_BLOCK);
  OK(gabion_tree_free(tree));
  OK(gabion_master_destroy(master));
}

static gabion_status use_everything(const gabion_world *world, void *user) {
  place own = {world};
  OK(gabion_world_rank(world, &own.rank));
  OK(gabion_world_rank_count(world, &own.count));
  CHECK(own.count == 3);
  collectives_work(own);
  if (own.rank == 0) {
    a_file_is_overwritten_in_place_and_exported();
  }
  departures_are_reported(own);
  halos_arrays_and_checkpoints_work(own);
  blocks_talk_and_move(own);
  items_are_sorted_and_partitioned(own);
  return gabion_world_check(world);
}

int main(void) {
  gabion_world_options options = {.size = sizeof options, .rank_count = 3};
  OK(gabion_world_run(&options, use_everything, NULL));
  CHECK(alive == 0);
  return 0;
}
