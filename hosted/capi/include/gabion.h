// Gabion's C interface. `cargo xtask header` makes this file from the sources of gabion-capi.
//
// - A call that fails returns a status other than GABION_OK, and gabion_last_error() says why. A
//   handle that it would have made is set to null.
// - A null pointer is an error, but for `user`, `options`, data of length 0, and a callback whose
//   absence the comment describes.
// - Zero an options struct, set its `size`, and then set what you need: 0 means the default. A
//   program keeps working with later libraries, whose structs may have grown.
// - A call that is marked collective must be made by every rank, in the same order, and by one
//   thread of a rank at a time. One that is refused for its arguments counts as not made.
// - In an adopted world below MPI_THREAD_SERIALIZED, only the thread that started MPI may wait for
//   other ranks, whatever a function's comment allows.
// - A callback must return: no exception or longjmp may leave it. It reports a failure with the
//   status of a call that failed, or with gabion_fail().

#ifndef GABION_H
#define GABION_H

#include <stddef.h>
#include <stdint.h>

// Adds the values. Integers wrap around.
#define GABION_COMBINE_SUM 1

// Takes the least value. One NaN makes the result NaN.
#define GABION_COMBINE_MIN 2

// Takes the greatest value, in the same way.
#define GABION_COMBINE_MAX 3

// Opens a plain file, or a set by its stub, its config or their folder, for reading.
#define GABION_OPEN_READ 1

// As `GABION_OPEN_READ`, for changes in place too.
#define GABION_OPEN_UPDATE 2

// Starts an empty plain file, which replaces the path only when it is closed.
#define GABION_OPEN_CREATE 3

// Starts an empty striped set, which replaces the path only when it is closed.
#define GABION_OPEN_CREATE_SET 4

// As `GABION_OPEN_CREATE`, but it replaces the path at once, and what is written outlives a crash.
#define GABION_OPEN_OVERWRITE 5

// As `GABION_OPEN_OVERWRITE`, for a set.
#define GABION_OPEN_OVERWRITE_SET 6

// Gives a created file its name.
#define GABION_CLOSE_KEEP 0

// As `GABION_CLOSE_KEEP`, and puts the bytes and the name on the medium.
#define GABION_CLOSE_SYNC 1

// Drops a created file, and leaves an older one as it was.
#define GABION_CLOSE_DISCARD 2

// Concentrators on `placement_count` ranks of each node.
#define GABION_PLACE_PER_NODE 1

// A concentrator on one rank in every `placement_count`.
#define GABION_PLACE_EVERY_NTH 2

// `placement_count` concentrators in all.
#define GABION_PLACE_TOTAL 3

// Every rank serves its own requests. All must see the subfiles, on a coherent file system.
#define GABION_PLACE_DIRECT 4

// Values of type `uint8_t`.
#define GABION_VALUE_U8 1

// Values of type `uint16_t`.
#define GABION_VALUE_U16 2

// Values of type `uint32_t`.
#define GABION_VALUE_U32 3

// Values of type `uint64_t`.
#define GABION_VALUE_U64 4

// Values of type `int8_t`.
#define GABION_VALUE_I8 5

// Values of type `int16_t`.
#define GABION_VALUE_I16 6

// Values of type `int32_t`.
#define GABION_VALUE_I32 7

// Values of type `int64_t`.
#define GABION_VALUE_I64 8

// Values of type `float`.
#define GABION_VALUE_F32 9

// Values of type `double`.
#define GABION_VALUE_F64 10

// As a sender, stands for any rank.
#define GABION_ANY_RANK 4294967295

// As a timeout, waits until there is an outcome.
#define GABION_FOREVER 4294967295

// No rank has departed.
#define GABION_DEPARTURE_NONE 0

// The rank has left in good order.
#define GABION_DEPARTURE_LEFT 1

// The rank has died, or has lost its connection to the group.
#define GABION_DEPARTURE_LOST 2

// Each rank gets one range of the blocks 0 to `block_count` - 1.
#define GABION_ASSIGN_CONTIGUOUS 1

// A block belongs to the rank of its id modulo the number of ranks.
#define GABION_ASSIGN_ROUND_ROBIN 2

// `ranks` has the rank of each of the blocks 0 to `block_count` - 1.
#define GABION_ASSIGN_TABLE 3

// As a block, stands for none.
#define GABION_NO_BLOCK 4294967295

// Each group sends to its first block, which alone goes on. Block 0 is left at the end.
#define GABION_REDUCE_MERGE 1

// Each block sends to all of its group, and all go on.
#define GABION_REDUCE_SWAP 2

// A merge, and then a broadcast.
#define GABION_REDUCE_ALL 3

// A merge backwards: from block 0 to all.
#define GABION_REDUCE_BROADCAST 4

// The largest item that can be sorted or partitioned.
#define GABION_MAX_ITEM_BYTES 256

// Memory that a file's offload service can reach.
typedef struct gabion_buffer gabion_buffer;

// Received bytes: one part for each member after an allgather, one for each path of a list, and
// else a single part.
typedef struct gabion_bytes gabion_bytes;

// One block's view of the others, for the length of a callback.
typedef struct gabion_context gabion_context;

// A plain file or a striped set that all ranks have open. A failed call leaves the world standing.
typedef struct gabion_file gabion_file;

// One rank's member of a group of all ranks. A failed call leaves the world standing.
typedef struct gabion_group gabion_group;

// The neighbours of a block that is being added.
typedef struct gabion_link gabion_link;

// Where a block is loaded from.
typedef struct gabion_loader gabion_loader;

// The blocks of one rank. Its callbacks run on its own threads, several at once, but never two on
// one block. One that fails ends the world, and none may call the master.
typedef struct gabion_master gabion_master;

// A read or write under way.
typedef struct gabion_request gabion_request;

// Where a block is saved to.
typedef struct gabion_saver gabion_saver;

// The boxes into which a partition has cut its domain.
typedef struct gabion_tree gabion_tree;

// One rank's handle on all ranks.
typedef struct gabion_world gabion_world;

// `GABION_OK`, or why a call failed. Later versions may add reasons.
typedef int gabion_status;

// How a world is made.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // For `gabion_world_run`: the ranks to start as threads, unless MPI has the ranks. Default: 1.
  uint32_t rank_count;
  // Treats this many consecutive ranks as a node. Default: the ranks of each host.
  uint32_t ranks_per_node;
  // The fan-out of the tree that joins the nodes. Default: 64.
  uint32_t radix;
  // For `gabion_world_run`: this many of the last ranks only serve I/O.
  uint32_t io_server_count;
  // If not 0, the world stays within this process, whether or not MPI is there.
  uint64_t is_local;
} gabion_world_options;

// One rank's program. `world` is lent to it until it returns.
typedef gabion_status (*gabion_rank_fn)(const gabion_world *world, void *user);

// The options for a file's layout and its concentrators. Only those of rank 0 are used. Gabion
// copies the strings.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // The stripe size of a new set. Default: `H5FD_SUBFILING_STRIPE_SIZE`, or 32 MiB.
  uint64_t stripe_bytes;
  // The subfiles of a new set. Default: one for each concentrator.
  uint32_t subfile_count;
  // The threads of a concentrator. Default: `H5FD_IOC_THREAD_POOL_SIZE`, or 4.
  uint32_t worker_count;
  // A `GABION_PLACE_` constant. Default: HDF5's variables, or one on each node. Below
  // `MPI_THREAD_MULTIPLE`, a rank of an adopted world serves others only while it is inside
  // Gabion.
  uint32_t placement;
  // The number that goes with `placement`, if that needs one. It has no default.
  uint32_t placement_count;
  // The folder of the subfiles. Default: `H5FD_SUBFILING_SUBFILE_PREFIX`, or the stub's.
  const char *subfile_dir;
  // The folder of the config. Default: `H5FD_SUBFILING_CONFIG_FILE_PREFIX`, or the subfiles'.
  const char *config_dir;
  // The file of the firmware or `gabion serve` that is to do all I/O. Default: none.
  const char *offload;
  // If not 0, a write is answered only once it is on the medium.
  uint64_t sync_each_write;
  // If not 0, a new set keeps a CRC-32C for every 4 KiB, and each read checks them.
  uint64_t checksums;
} gabion_file_options;

// One range of a vectored read.
typedef struct {
  // The range's start in the file.
  uint64_t offset;
  // The range's memory, which no other range of the call may overlap.
  void *data;
  // The range's length.
  size_t bytes;
} gabion_read_range;

// One range of a vectored write.
typedef struct {
  // The range's start in the file.
  uint64_t offset;
  // The range's memory.
  const void *data;
  // The range's length.
  size_t bytes;
} gabion_write_range;

// What a scan counts besides the number, the extremes and the sum of its values.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // If not 0, the values are big-endian. Default: little-endian.
  uint32_t is_big_endian;
  // The number of equal bins, at most 65,536. Default: no histogram.
  uint32_t bin_count;
  // Where the first bin starts.
  double low;
  // Where the last bin ends. It holds this edge too.
  double high;
  // The point from which squared distances are summed.
  double center;
} gabion_scan_options;

// What a scan has found. NaN and infinities are counted, and left out of all other figures.
typedef struct {
  // The number of finite values.
  uint64_t count;
  // The number of values that are NaN.
  uint64_t nan_count;
  // The number of values that are infinite.
  uint64_t infinite_count;
  // The least value, as the nearest double. It is NaN if there is none.
  double min;
  // The greatest value, in the same way.
  double max;
  // The least value of an integer type, without rounding. Cast it to that type.
  uint64_t integer_min;
  // The greatest value of an integer type, in the same way.
  uint64_t integer_max;
  // The sum, which is rounded once.
  double sum;
  // The sum of the squared distances from the options' `center`.
  double sum_of_squares;
} gabion_summary;

// How a group is made.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // The tree: "direct", "linear", "binomial", "chain" or "radix-N". Default: the world's.
  const char *mode;
} gabion_group_options;

// The news that a rank is no longer in the group.
typedef struct {
  // A `GABION_DEPARTURE_` constant.
  uint32_t kind;
  // The rank.
  uint32_t rank;
} gabion_departure;

// Who meets in a barrier, an allgather or a fence, and for how long.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // The ranks, in an order that all of them give. Default: all ranks.
  const uint32_t *ranks;
  // The length of `ranks`.
  size_t rank_count;
  // The call fails for all of the ranks if it has not ended after this time. Default: no limit.
  uint32_t timeout_ms;
  // Threads or libraries whose calls have no fixed order among each other use different numbers.
  uint32_t context;
} gabion_fence_options;

// The far end of an edge. For any block that is no neighbour, set `block` and leave the rest 0.
typedef struct {
  // The block.
  uint32_t block;
  // The step along each axis that leads to it: -1, 0 or 1.
  int8_t direction[4];
  // For each axis, -1 or 1 if the edge crosses the lower or upper periodic boundary.
  int8_t wrap[4];
} gabion_neighbor;

// Writes all `bytes` of a message at the lent `data`, which is aligned to 16 bytes.
typedef void (*gabion_fill_fn)(void *data, size_t bytes, void *user);

// Takes one message. It borrows `sender`, and `data`, which is aligned to 16 bytes, until it
// returns.
typedef gabion_status (*gabion_message_fn)(const gabion_neighbor *sender,
                                           const void *data,
                                           size_t bytes,
                                           void *user);

// Frees a block.
typedef void (*gabion_destroy_fn)(void *block, void *user);

// Returns the memory that destroying a block would free.
typedef uint64_t (*gabion_measure_fn)(void *block, void *user);

// Writes a block to `saver`, which is lent to it until it returns.
typedef gabion_status (*gabion_save_fn)(void *block, const gabion_saver *saver, void *user);

// Reads all that was saved from the lent `loader`, and stores a new block, which the master then
// owns. If it fails, it frees what it has made.
typedef gabion_status (*gabion_load_fn)(const gabion_loader *loader, void *user, void **block);

// As `gabion_load_fn`, but it also gets a `spare` block that has just been spilled, and may load
// into its memory. It owns `spare` from now on, even if it fails.
typedef gabion_status (*gabion_load_over_fn)(const gabion_loader *loader,
                                             void *spare,
                                             void *user,
                                             void **block);

// How a master is made. A limit on memory or on resident blocks needs all four callbacks.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // This rank's budget for blocks and messages. The rest is spilled. Default: no limit.
  uint64_t memory_bytes;
  // The most blocks that this rank keeps in memory. Default: no limit.
  uint32_t resident_block_count;
  // The threads that run blocks, the calling one included. Default: this rank's share of the
  // cores.
  uint32_t thread_count;
  // The folder to spill to. Gabion copies the string. Default: the temporary folder.
  const char *spill_dir;
  // Frees a block. Default: blocks are not freed.
  gabion_destroy_fn destroy;
  // Measures a block. It is called after each pass.
  gabion_measure_fn measure;
  // Saves a block. A block that is spilled is destroyed afterwards.
  gabion_save_fn save;
  // Loads a block, which may get another address than it had.
  gabion_load_fn load;
  // The last argument of those four callbacks. It must outlive the master.
  void *user;
  // A `GABION_ASSIGN_` constant, which gives each block its rank. Default: round robin for
  // single blocks, and contiguous for blocks that are added or restored together.
  uint32_t assigner;
  // The number of all ranks' blocks, if the assigner needs it.
  uint32_t block_count;
  // The table of `GABION_ASSIGN_TABLE`. Gabion copies it.
  const uint32_t *ranks;
  // Loads a block into the memory of a spare one, which spares the system the clearing of fresh
  // memory. It gets the same `user`. Default: the spare block is destroyed, and `load` is
  // called.
  gabion_load_over_fn load_over;
} gabion_master_options;

// Pushes the neighbours of block `id` to the lent `link`.
typedef gabion_status (*gabion_link_fn)(uint32_t id, const gabion_link *link, void *user);

// Stores a new block `id`, which the master then owns. If it fails, it frees what it has made.
typedef gabion_status (*gabion_make_block_fn)(uint32_t id, void *user, void **block);

// What a master has done so far, on its own rank.
typedef struct {
  // The bytes of blocks and queues that were spilled.
  uint64_t spilled_bytes;
  // The bytes that were read back.
  uint64_t loaded_bytes;
  // How often a block was loaded.
  uint64_t load_count;
  // The number of exchanges.
  uint64_t round_count;
  // The number of threads that run blocks.
  uint64_t thread_count;
  // Zeros, until later versions count more.
  uint64_t reserved[11];
} gabion_statistics;

// Works on one block. It borrows `block` and `context` until it returns.
typedef gabion_status (*gabion_work_fn)(void *block, const gabion_context *context, void *user);

// What is known of a block without loading it. Later versions may add fields at the end.
typedef struct {
  // The block.
  uint32_t id;
  // The block's index on this rank.
  size_t local_index;
  // The block's size when it last ran, or 0 if the master never spills.
  uint64_t block_bytes;
  // The number of messages that wait for the block.
  size_t message_count;
  // The size of those messages, with up to 31 bytes of framing for each.
  uint64_t message_bytes;
} gabion_peek;

// Returns 0 if the block of the lent `peek` is to run.
typedef int (*gabion_skip_fn)(const gabion_peek *peek, void *user);

// Returns the memory that the work needs on the block of the lent `peek`, beyond the block's size.
typedef uint64_t (*gabion_scratch_fn)(const gabion_peek *peek, void *user);

// Work on all blocks, with what the master should know before it loads one.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // The work on one block. It has no default.
  gabion_work_fn work;
  // Chooses blocks to skip, which are not loaded. Default: all blocks run.
  gabion_skip_fn skip;
  // Says how much of the budget to set aside before a block runs. Default: growth counts once
  // `work` has returned.
  gabion_scratch_fn scratch_bytes;
  // The last argument of those three callbacks.
  void *user;
  // If not 0, `work` changes no block, so one that was loaded for it is not written again.
  uint64_t is_read_only;
} gabion_pass;

// As `gabion_work_fn`, for one step of many, counted from 0.
typedef gabion_status (*gabion_iterate_fn)(void *block,
                                           const gabion_context *context,
                                           uint32_t step,
                                           void *user);

// As `gabion_work_fn`, for one turn of a block. It must take the block's messages. `*is_busy`
// starts as 0, and any other value asks for another turn.
typedef gabion_status (*gabion_turn_fn)(void *block,
                                        const gabion_context *context,
                                        void *user,
                                        int *is_busy);

// A domain of voxels, and how to cut it into blocks. Block ids run fastest along axis 0.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // The number of axes, from 1 to 4. Later entries of the arrays are not read.
  uint32_t axis_count;
  // The number of blocks. Default: the product of the divisions.
  uint32_t block_count;
  // The width along each axis.
  uint64_t shape[4];
  // How far each block is widened on both sides of each axis.
  uint32_t ghosts[4];
  // The number of blocks along each axis. The grid chooses where it is 0.
  uint32_t divisions[4];
  // Where it is not 0, the two ends of the axis are joined.
  uint32_t periodic[4];
  // Where it is not 0, adjacent blocks share the points between them.
  uint32_t shared_faces[4];
  // The first point of the domain.
  int64_t origin[4];
  // If not 0, a block is linked only across its faces. Default: to all that it touches.
  uint64_t has_faces_only;
} gabion_grid;

// One block's place in a grid. Each `min` is inside, and each `max` just outside. Later versions
// may add fields at the end.
typedef struct {
  // The block.
  uint32_t id;
  // How many blocks lie before it along each axis.
  uint32_t position[4];
  // The start of the part that it owns.
  int64_t core_min[4];
  // The end of that part.
  int64_t core_max[4];
  // The start with ghosts, which leave the domain only along a periodic axis.
  int64_t bounds_min[4];
  // The end with ghosts.
  int64_t bounds_max[4];
} gabion_cell;

// Stores a new block for the lent `cell`, which the master then owns. If it fails, it frees what
// it has made.
typedef gabion_status (*gabion_make_fn)(const gabion_cell *cell, void *user, void **block);

// A box of real coordinates.
typedef struct {
  // The lower corner.
  double min[4];
  // The upper corner.
  double max[4];
} gabion_box;

// A box of real coordinates, and how to cut it into blocks. The fields are as in `gabion_grid`.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // The number of axes, from 1 to 4. Later entries of the arrays are not read.
  uint32_t axis_count;
  // The number of blocks. Default: the product of the divisions.
  uint32_t block_count;
  // The whole box.
  gabion_box domain;
  // How far each block is widened on both sides of each axis.
  double ghosts[4];
  // The number of blocks along each axis. The grid chooses where it is 0.
  uint32_t divisions[4];
  // Where it is not 0, the two ends of the axis are joined.
  uint32_t periodic[4];
  // If not 0, a block is linked only across its faces. Default: to all that it touches.
  uint64_t has_faces_only;
} gabion_real_grid;

// One block's place in a real grid. Later versions may add fields at the end.
typedef struct {
  // The block.
  uint32_t id;
  // How many blocks lie before it along each axis.
  uint32_t position[4];
  // The part that it owns.
  gabion_box core;
  // That part with its ghosts.
  gabion_box bounds;
} gabion_real_cell;

// As `gabion_make_fn`, for a real grid.
typedef gabion_status (*gabion_make_real_fn)(const gabion_real_cell *cell, void *user, void **block);

// An array of a block, which has one value for each point of its cell with the ghosts.
typedef struct {
  // The values. No other array of the same call may overlap them.
  void *data;
  // The number of values.
  size_t count;
  // The size of a value.
  size_t value_bytes;
} gabion_array;

// Stores where an array of `block` lies, and its number of values. The block keeps it.
typedef gabion_status (*gabion_array_fn)(void *block, void *user, void **data, size_t *count);

// An array that every block has, and how to find it.
typedef struct {
  // The size of a value.
  size_t value_bytes;
  // Finds the array of a block. It must not change the block.
  gabion_array_fn find;
  // The `user` of `find`.
  void *user;
} gabion_field;

// One block's part in one round of a reduction. A block is often among its own partners. Later
// versions may add fields at the end.
typedef struct {
  // The number of exchanges before this step.
  uint32_t round;
  // 1 if the reduction ends with this step, and else 0.
  uint32_t is_last;
  // The blocks that have sent to this one, in ascending order.
  const uint32_t *incoming;
  // The number of incoming blocks.
  size_t incoming_count;
  // The blocks to send to, in ascending order.
  const uint32_t *outgoing;
  // The number of outgoing blocks.
  size_t outgoing_count;
} gabion_step;

// Takes one step. It borrows `block`, `context` and `step` until it returns.
typedef gabion_status (*gabion_step_fn)(void *block,
                                        const gabion_context *context,
                                        const gabion_step *step,
                                        void *user);

// How the blocks of a reduction are put into groups, round by round.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // The ids of all ranks' blocks must be 0 to this number - 1.
  uint32_t block_count;
  // The most blocks of a group. Default: 2 in a reduction, and all in an all-to-all.
  uint32_t radix;
  // If not 0, distant ids meet first. Default: adjacent ones, so values combine in block order.
  uint32_t is_distant_first;
  // If not 0, a block of a reduction goes on as soon as its incoming blocks have sent. It may
  // then send only to its outgoing blocks. Default: an exchange ends each round.
  uint32_t has_no_barrier;
} gabion_schedule;

// The items from `start` up to, but without, `end`.
typedef struct {
  // The first item.
  size_t start;
  // The item after the last.
  size_t end;
} gabion_range;

// Fills the lent `value`, which is aligned to 16 bytes, with a block's contribution.
typedef gabion_status (*gabion_contribute_fn)(void *block, void *value, void *user);

// Folds `next` into `total`. It borrows both, and they are aligned to 16 bytes.
typedef void (*gabion_combine_fn)(void *total, const void *next, void *user);

// Gives the array of `block` a length of `count`. Its old values need not be kept.
typedef gabion_status (*gabion_resize_fn)(void *block, size_t count, void *user);

// Compares two items as for `qsort`. It borrows both, and they are aligned to 8 bytes.
typedef int (*gabion_compare_fn)(const void *a, const void *b, void *user);

// How a domain is cut into a k-d tree.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // The box that holds all points.
  gabion_box domain;
  // Each block is linked to all within this width. Default: to those that it touches.
  double ghost_width;
  // Where it is not 0, the two ends of the axis are joined.
  uint32_t periodic[4];
  // The number of axes, from 1 to 4. Later entries of the arrays are not read.
  uint32_t axis_count;
  // The bins of the histograms that find a cut. Default: 256.
  uint32_t bin_count;
  // If not 0, each cut is found in one look at about this many points, and by no histogram.
  uint64_t sample_count;
} gabion_partition;

// Stores one coordinate of the lent `point` for each axis. The point is aligned to 8 bytes.
typedef void (*gabion_position_fn)(const void *point, void *user, double *position);

// A block, and where it is to go.
typedef struct {
  // The block.
  uint32_t block;
  // The block's new rank.
  uint32_t rank;
} gabion_move;

// Returns the work that a block stands for, in any unit. It must not change the block.
typedef uint64_t (*gabion_weigh_fn)(void *block, void *user);

// The call succeeded.
#define GABION_OK 0

// An argument is null or makes no sense, or the ranks disagree.
#define GABION_ERROR_USAGE 1

// A file, a folder or the spill storage failed. See `gabion_last_errno`.
#define GABION_ERROR_STORAGE 2

// The world has ended, because a rank failed.
#define GABION_ERROR_RANK_FAILED 3

// A block does not fit the memory budget.
#define GABION_ERROR_BUDGET 4

// A deadline passed.
#define GABION_ERROR_TIMEOUT 5

// A member of the group is gone, or its members disagree.
#define GABION_ERROR_GROUP 6

// MPI failed, or a peer broke the protocol.
#define GABION_ERROR_TRANSPORT 7

// A callback failed.
#define GABION_ERROR_CALLBACK 8

// Anything else, such as a fault in Gabion itself.
#define GABION_ERROR_OTHER 9

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Returns the message of this thread's last failure, or "". Gabion owns it, until this thread's
// next failure.
//
// Any thread may call it.
const char *gabion_last_error(void);

// Returns the system's error number behind this thread's last failure, or 0.
//
// Any thread may call it.
int gabion_last_errno(void);

// Copies `message` and returns `GABION_ERROR_CALLBACK`, for a callback to return.
//
// Any thread may call it.
gabion_status gabion_fail(const char *message);

// Returns the library's version, such as "0.1.0". The text is static.
//
// Any thread may call it.
const char *gabion_version(void);

// Returns 1 if the library was built with MPI, and else 0.
//
// Any thread may call it.
int gabion_has_mpi(void);

// Joins the MPI job that started this process, or else makes a world of one rank. It starts MPI if
// need be, and then finalizes it at exit. The caller owns `*world`, until `gabion_world_close`.
//
// Collective.
gabion_status gabion_world_create(const gabion_world_options *options, gabion_world **world);

// Makes a world of the ranks of the communicator with this Fortran handle. Gabion talks on a
// duplicate, so the caller keeps its own. The caller owns `*world`, until `gabion_world_close`,
// which must come before `MPI_Finalize`. C programs call `gabion_world_adopt`.
//
// Collective.
gabion_status gabion_world_adopt_fortran(int32_t communicator,
                                         const gabion_world_options *options,
                                         gabion_world **world);

// Runs `work` on every rank of a new world, and closes it. The ranks are threads, or under a
// launcher the MPI processes. If `work` fails on one rank, all calls of the others fail with its
// message. The caller keeps `user`, which all ranks of this process share.
//
// Collective.
gabion_status gabion_world_run(const gabion_world_options *options,
                               gabion_rank_fn work,
                               void *user);

// Waits for all ranks, ends the world and frees the handle, even if a rank has failed. Files,
// groups and masters that are still open then fail their calls, but must still be freed.
//
// Collective.
gabion_status gabion_world_close(gabion_world *world);

// Stores this rank's number, counted from 0.
//
// Any thread may call it.
gabion_status gabion_world_rank(const gabion_world *world, uint32_t *rank);

// Stores the number of ranks, without any I/O servers.
//
// Any thread may call it.
gabion_status gabion_world_rank_count(const gabion_world *world, uint32_t *count);

// Returns once every rank has entered.
//
// Collective.
gabion_status gabion_world_barrier(const gabion_world *world);

// Moves the messages that are due, and fails if any rank has failed. Call it now and then in long
// work.
//
// Any thread may call it.
gabion_status gabion_world_check(const gabion_world *world);

// Ends the world: every rank's calls fail with a copy of `message`. The handle must still be
// closed.
//
// Any thread may call it.
gabion_status gabion_world_abort(const gabion_world *world, const char *message);

// Replaces each of the caller's `count` values, of the `GABION_VALUE_` constant `value_type`, by
// all ranks' values at that index, combined by the `GABION_COMBINE_` constant `operation`. The
// order in which they combine depends on the number of ranks alone.
//
// Collective.
gabion_status gabion_world_all_reduce(const gabion_world *world,
                                      void *values,
                                      size_t count,
                                      uint32_t value_type,
                                      int operation);

// Replaces the caller's `data` by that of the rank `root`. All ranks give the same `bytes`.
//
// Collective.
gabion_status gabion_world_broadcast(const gabion_world *world,
                                     uint32_t root,
                                     void *data,
                                     size_t bytes);

// Fills the caller's `all` with every rank's `own` bytes, in rank order. All ranks give the same
// `own_bytes`, and the two buffers do not overlap.
//
// Collective.
gabion_status gabion_world_all_gather(const gabion_world *world,
                                      const void *own,
                                      size_t own_bytes,
                                      void *all,
                                      size_t all_bytes);

// Opens rank 0's `path` as the `GABION_OPEN_` constant `mode` says. It fails on all ranks or on
// none. The caller owns `*file`, until `gabion_file_close`.
//
// Collective.
gabion_status gabion_file_open(const gabion_world *world,
                               const char *path,
                               int mode,
                               const gabion_file_options *options,
                               gabion_file **file);

// Closes the file as the `GABION_CLOSE_` constant `mode` says, and frees the handle, even if
// closing fails. Only if `mode` is wrong or a request is still open does the caller keep it.
//
// Collective.
gabion_status gabion_file_close(gabion_file *file, int mode);

// Frees the handle and waits for no other rank, for a program that is giving up. A file that was
// created vanishes. Requests that are still open stay valid.
//
// Any thread may call it, once no other uses the file.
gabion_status gabion_file_drop(gabion_file *file);

// Stores the number of requests on the file that have not been waited for.
//
// Any thread may call it.
gabion_status gabion_file_request_count(const gabion_file *file, size_t *count);

// Fills the caller's `data` from `offset` on. What lies past the end reads as zeros.
//
// Any thread may call it.
gabion_status gabion_file_read(const gabion_file *file, uint64_t offset, void *data, size_t bytes);

// Writes `data`, which the caller keeps, from `offset` on. Every rank can then read it.
//
// Any thread may call it.
gabion_status gabion_file_write(const gabion_file *file,
                                uint64_t offset,
                                const void *data,
                                size_t bytes);

// As `gabion_file_read`, for many ranges, which are in flight together. The caller keeps them.
//
// Any thread may call it.
gabion_status gabion_file_read_vectored(const gabion_file *file,
                                        const gabion_read_range *ranges,
                                        size_t count);

// As `gabion_file_write`, for many ranges. Where they overlap, the later one wins. The caller
// keeps them.
//
// Any thread may call it.
gabion_status gabion_file_write_vectored(const gabion_file *file,
                                         const gabion_write_range *ranges,
                                         size_t count);

// Stores the file's length.
//
// Any thread may call it.
gabion_status gabion_file_size(const gabion_file *file, uint64_t *bytes);

// Cuts the file, or extends it with zeros.
//
// Any thread may call it.
gabion_status gabion_file_set_size(const gabion_file *file, uint64_t bytes);

// Puts every answered write on the medium; with `GABION_PLACE_DIRECT`, those of this host.
//
// Any thread may call it.
gabion_status gabion_file_sync(const gabion_file *file);

// Starts a `gabion_file_read`. Gabion borrows `data`, and the caller owns `*request`, until
// `gabion_request_wait`. It waits only while this rank has too much in flight.
//
// Any thread may call it.
gabion_status gabion_file_start_read(const gabion_file *file,
                                     uint64_t offset,
                                     void *data,
                                     size_t bytes,
                                     gabion_request **request);

// Starts a `gabion_file_write`. Gabion borrows `data`, and the caller owns `*request`, until
// `gabion_request_wait`. A later call of this thread that overlaps it runs after it.
//
// Any thread may call it.
gabion_status gabion_file_start_write(const gabion_file *file,
                                      uint64_t offset,
                                      const void *data,
                                      size_t bytes,
                                      gabion_request **request);

// Stores 1 if `gabion_request_wait` would return at once, and else 0. The caller keeps the
// request.
//
// Any thread may call it.
gabion_status gabion_request_test(const gabion_request *request, int *is_done);

// Waits for the transfer, and returns its status. Whatever that is, the request is freed and the
// buffer is the caller's again.
//
// Any thread may call it.
gabion_status gabion_request_wait(gabion_request *request);

// Stores the CRC-32C of `bytes` from `offset` on, which the concentrators compute. What lies past
// the end counts as zeros.
//
// Any thread may call it.
gabion_status gabion_file_crc32c(const gabion_file *file,
                                 uint64_t offset,
                                 uint64_t bytes,
                                 uint32_t *crc);

// Has the concentrators count `value_count` values from `offset` on, whose type is the
// `GABION_VALUE_` constant `value_type`. It fills the caller's `summary`, and its `histogram` with
// one count for each bin. Without bins, `histogram` may be null.
//
// Any thread may call it.
gabion_status gabion_file_scan(const gabion_file *file,
                               uint64_t offset,
                               uint64_t value_count,
                               uint32_t value_type,
                               const gabion_scan_options *options,
                               gabion_summary *summary,
                               uint64_t *histogram);

// Fills the caller's `data` with a box of the array at `offset`, whose last axis is the fastest.
// The array has values of `value_bytes`, and `axis_count` axes, at most 7, of the lengths in
// `shape`. The box has `counts` values from `starts` on. Only the box travels.
//
// Any thread may call it.
gabion_status gabion_file_read_box(const gabion_file *file,
                                   uint64_t offset,
                                   uint64_t value_bytes,
                                   size_t axis_count,
                                   const uint64_t *shape,
                                   const uint64_t *starts,
                                   const uint64_t *counts,
                                   void *data,
                                   size_t bytes);

// Copies `bytes` from `offset` on to `destination`, from `destination_offset` on. Where one
// concentrator has both subfiles, no data travels. The two ranges must not overlap in one file.
//
// Any thread may call it.
gabion_status gabion_file_copy(const gabion_file *file,
                               uint64_t offset,
                               uint64_t bytes,
                               const gabion_file *destination,
                               uint64_t destination_offset);

// Stores in `data` where `bytes` of zeros lie that the file's offload service can reach, so that
// transfers from and to them cost no copy. Without a service they are ordinary memory. The caller
// owns `*buffer`, until `gabion_buffer_free`.
//
// Any thread may call it.
gabion_status gabion_file_lend_buffer(const gabion_file *file,
                                      size_t bytes,
                                      gabion_buffer **buffer,
                                      void **data);

// Frees `buffer` and its memory, which no request may be using.
//
// Any thread may call it.
gabion_status gabion_buffer_free(gabion_buffer *buffer);

// Stores the number of parts.
//
// Any thread may call it.
gabion_status gabion_bytes_count(const gabion_bytes *received, size_t *count);

// Stores where part `index` lies. It belongs to `received`, and has no alignment.
//
// Any thread may call it.
gabion_status gabion_bytes_get(const gabion_bytes *received,
                               size_t index,
                               const void **data,
                               size_t *bytes);

// Frees `received`.
//
// Any thread may call it.
gabion_status gabion_bytes_free(gabion_bytes *received);

// Stores the absolute paths of the subfiles that a reader of `path` gets, in the order of their
// stripes. Each is one part, with a NUL behind it. A plain file has none. The caller owns
// `*paths`, until `gabion_bytes_free`.
//
// Any thread may call it.
gabion_status gabion_list_subfiles(const char *path,
                                   const gabion_file_options *options,
                                   gabion_bytes **paths);

// Describes a file with `GABION_PLACE_DIRECT` for `gabion_file_import` in other processes, which
// must close it before this one does. The caller owns `*exported`, until `gabion_bytes_free`.
//
// Any thread may call it.
gabion_status gabion_file_export(const gabion_file *file, gabion_bytes **exported);

// Opens the file that another process has exported, in a `world` of one rank. The caller keeps
// `exported`, and owns `*file` until `gabion_file_close`.
//
// Collective.
gabion_status gabion_file_import(const gabion_world *world,
                                 const void *exported,
                                 size_t bytes,
                                 gabion_file **file);

// Joins a new group of all ranks. The caller owns `*group`, until `gabion_group_leave`.
//
// Collective.
gabion_status gabion_group_join(const gabion_world *world,
                                const gabion_group_options *options,
                                gabion_group **group);

// Waits until this rank's broadcasts are everywhere, leaves and frees the handle. Fences that
// need this rank fail from then on.
//
// Any thread may call it, once no other uses the group.
gabion_status gabion_group_leave(gabion_group *group);

// Stops this rank's member dead and frees the handle. To the others the rank is lost. It is for a
// program that cannot go on, and for testing what the others then do.
//
// Any thread may call it, once no other uses the group.
gabion_status gabion_group_crash(gabion_group *group);

// Waits at most `timeout_ms` for the next departure of another rank, and stores it. All ranks get
// the same departures, in the same order.
//
// Any thread may call it.
gabion_status gabion_group_next_departure(const gabion_group *group,
                                          uint32_t timeout_ms,
                                          gabion_departure *departure);

// Sends a copy of `data` to every rank, this one too. All get all broadcasts in the same order.
// The tags 14 to 17 are reserved.
//
// Any thread may call it.
gabion_status gabion_group_broadcast(const gabion_group *group,
                                     uint32_t tag,
                                     const void *data,
                                     size_t bytes);

// Waits at most `timeout_ms` for the next broadcast on `tag` from the rank `from`, and stores who
// sent it. The caller owns `*received`, until `gabion_bytes_free`.
//
// Any thread may call it.
gabion_status gabion_group_receive(const gabion_group *group,
                                   uint32_t from,
                                   uint32_t tag,
                                   uint32_t timeout_ms,
                                   uint32_t *sender,
                                   gabion_bytes **received);

// Returns once every rank of `options` has entered. All of them get the same status.
//
// Collective over those ranks.
gabion_status gabion_group_barrier(const gabion_group *group, const gabion_fence_options *options);

// As a barrier that gives each rank every rank's `data`, which may differ in length. The caller
// keeps `data`, and owns `*received` until `gabion_bytes_free`.
//
// Collective over those ranks.
gabion_status gabion_group_allgather(const gabion_group *group,
                                     const gabion_fence_options *options,
                                     const void *data,
                                     size_t bytes,
                                     gabion_bytes **received);

// As a barrier that gives each rank the attributes that every rank has set.
//
// Collective over those ranks.
gabion_status gabion_group_fence(const gabion_group *group, const gabion_fence_options *options);

// Keeps copies of the UTF-8 `key` and of `data`, for later fences and commits.
//
// Any thread may call it.
gabion_status gabion_group_set_attribute(const gabion_group *group,
                                         const char *key,
                                         const void *data,
                                         size_t bytes);

// Lets other ranks get the attributes that this rank has set, without a fence.
//
// Any thread may call it.
gabion_status gabion_group_commit(const gabion_group *group);

// Stores the attribute `key` of `rank`, or null if there is none. If no fence has brought it and
// `timeout_ms` is not 0, it waits that long for `rank` to commit. The caller owns `*received`,
// until `gabion_bytes_free`.
//
// Any thread may call it.
gabion_status gabion_group_get_attribute(const gabion_group *group,
                                         uint32_t rank,
                                         const char *key,
                                         uint32_t timeout_ms,
                                         gabion_bytes **received);

// Appends `data`, which the caller keeps, to the saved block.
//
// Only the callback that got `saver` may call it.
gabion_status gabion_saver_write(const gabion_saver *saver, const void *data, size_t bytes);

// Fills the caller's `data` with the next saved bytes.
//
// Only the callback that got `loader` may call it.
gabion_status gabion_loader_read(const gabion_loader *loader, void *data, size_t bytes);

// Stores a size that the saved block does not exceed. Check a length against it before you
// allocate.
//
// Only the callback that got `loader` may call it.
gabion_status gabion_loader_limit(const gabion_loader *loader, uint64_t *bytes);

// Stores the block's id.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_id(const gabion_context *context, uint32_t *id);

// Stores the block's index on this rank, counted from 0.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_local_index(const gabion_context *context, size_t *index);

// Stores the number of the block's neighbours.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_neighbor_count(const gabion_context *context, size_t *count);

// Stores a copy of the neighbour at `index`.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_neighbor(const gabion_context *context,
                                      size_t index,
                                      gabion_neighbor *neighbor);

// Sends a copy of `data`, which the next exchange delivers.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_send(const gabion_context *context,
                                  const gabion_neighbor *to,
                                  const void *data,
                                  size_t bytes);

// As `gabion_context_send`, to the neighbour at `index`.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_send_to_neighbor(const gabion_context *context,
                                              size_t index,
                                              const void *data,
                                              size_t bytes);

// Cuts `data` into one equal piece for each neighbour, and sends each neighbour a copy of its own.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_scatter(const gabion_context *context, const void *data, size_t bytes);

// As `gabion_context_send`, to any `block`.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_send_to_block(const gabion_context *context,
                                           uint32_t block,
                                           const void *data,
                                           size_t bytes);

// As `gabion_context_send`, but `fill` writes straight into the message, which saves a copy. It
// must not use `context`. The caller keeps `user`.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_send_with(const gabion_context *context,
                                       const gabion_neighbor *to,
                                       size_t bytes,
                                       gabion_fill_fn fill,
                                       void *user);

// Takes the messages that the last exchange delivered, and calls `each` on this thread for one
// after another: by sender, and then in the order of sending. `each` may send. The caller keeps
// `user`.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_receive(const gabion_context *context,
                                     gabion_message_fn each,
                                     void *user);

// Starts a master without blocks. The caller owns `*master`, until `gabion_master_destroy`.
//
// Every rank calls it, in the same order as for its other masters and groups, but none waits.
gabion_status gabion_master_create(const gabion_world *world,
                                   const gabion_master_options *options,
                                   gabion_master **master);

// Destroys the blocks that are in memory, drops the spilled ones, and frees the handle.
//
// One thread at a time may call a master.
gabion_status gabion_master_destroy(gabion_master *master);

// Adds block `id`, which the assigner must give this rank, with a copy of its `neighbors`. The
// master owns `block` from now on, and destroys it if the call fails.
//
// One thread at a time may call a master.
gabion_status gabion_master_add(const gabion_master *master,
                                uint32_t id,
                                void *block,
                                const gabion_neighbor *neighbors,
                                size_t neighbor_count);

// Stores this rank's block `id`, loaded if need be. The caller borrows it, and may change it,
// until its next call of the master.
//
// One thread at a time may call a master.
gabion_status gabion_master_get(const gabion_master *master, uint32_t id, void **block);

// Fills an empty master with this rank's share of the blocks 0 to `block_count` - 1. They are made
// in parallel, and within the budget. Without `link` they have no neighbours. The caller keeps
// `user`.
//
// Every rank makes the same call, from one thread, but none waits.
gabion_status gabion_master_add_all(const gabion_master *master,
                                    uint32_t block_count,
                                    gabion_link_fn link,
                                    gabion_make_block_fn make,
                                    void *user);

// Appends a copy of `neighbor`.
//
// Only the callback that got `link` may call it.
gabion_status gabion_link_push(const gabion_link *link, const gabion_neighbor *neighbor);

// Stores the number of blocks on this rank.
//
// One thread at a time may call a master.
gabion_status gabion_master_local_count(const gabion_master *master, size_t *count);

// Stores the id of the block that has `local_index` on this rank.
//
// One thread at a time may call a master.
gabion_status gabion_master_id_at(const gabion_master *master, size_t local_index, uint32_t *id);

// Stores the rank that the assigner gives block `id`. It follows blocks that move.
//
// One thread at a time may call a master.
gabion_status gabion_master_rank_of(const gabion_master *master, uint32_t id, uint32_t *rank);

// Stores the counters of this rank.
//
// One thread at a time may call a master.
gabion_status gabion_master_statistics(const gabion_master *master, gabion_statistics *statistics);

// Runs `work` on each of this rank's blocks. It waits for no other rank. The caller keeps `user`.
//
// One thread at a time may call a master.
gabion_status gabion_master_for_each(const gabion_master *master, gabion_work_fn work, void *user);

// As `gabion_master_for_each`, for a `pass`, which the caller keeps.
//
// One thread at a time may call a master.
gabion_status gabion_master_run(const gabion_master *master, const gabion_pass *pass);

// Delivers all that was sent since the last exchange, and drops the messages that nobody took.
//
// Collective.
gabion_status gabion_master_exchange(const gabion_master *master);

// Runs `work` on every block for each of `step_count` steps, with the results of an exchange
// between any two. A block goes on as soon as its own neighbours have finished a step. It may send
// only to them and to itself, and links must be mutual. The caller keeps `user`.
//
// Collective.
gabion_status gabion_master_iterate(const gabion_master *master,
                                    uint32_t step_count,
                                    gabion_iterate_fn work,
                                    void *user);

// Gives every block a turn, and another whenever it has messages or is busy, until all ranks are
// quiet. Messages need no exchange, and those of one sender keep their order. The caller keeps
// `user`.
//
// Collective.
gabion_status gabion_master_iexchange(const gabion_master *master, gabion_turn_fn work, void *user);

// Fills an empty master with this rank's share of the grid's blocks. The master keeps the grid,
// also through a checkpoint. The caller keeps `grid` and `user`.
//
// Every rank makes the same call, from one thread, but none waits.
gabion_status gabion_master_add_grid(const gabion_master *master,
                                     const gabion_grid *grid,
                                     gabion_make_fn make,
                                     void *user);

// Stores the block's place in the master's grid.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_cell(const gabion_context *context, gabion_cell *cell);

// Stores the block of `grid` whose core holds `point`, or `GABION_NO_BLOCK`. `point` has one
// coordinate for each axis.
//
// Any thread may call it.
gabion_status gabion_grid_block_at(const gabion_grid *grid, const int64_t *point, uint32_t *block);

// Stores the length of a block's array, which has one value for each point of the cell with its
// ghosts. The last axis runs fastest.
//
// Any thread may call it.
gabion_status gabion_cell_point_count(const gabion_cell *cell, size_t *count);

// Stores four numbers: how far apart in a block's array the neighbours along each axis are.
//
// Any thread may call it.
gabion_status gabion_cell_strides(const gabion_cell *cell, size_t *strides);

// Stores where in a block's array `point` is. It has four coordinates, with 0 for each axis that
// the grid lacks.
//
// Any thread may call it.
gabion_status gabion_cell_index_of(const gabion_cell *cell, const int64_t *point, size_t *index);

// As `gabion_master_add_grid`, for a real grid.
//
// Every rank makes the same call, from one thread, but none waits.
gabion_status gabion_master_add_real_grid(const gabion_master *master,
                                          const gabion_real_grid *grid,
                                          gabion_make_real_fn make,
                                          void *user);

// As `gabion_grid_block_at`, for a real grid.
//
// Any thread may call it.
gabion_status gabion_real_grid_block_at(const gabion_real_grid *grid,
                                        const double *point,
                                        uint32_t *block);

// Stores the block's place in the master's real grid.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_real_cell(const gabion_context *context, gabion_real_cell *cell);

// Stores the box that the block owns in a real grid or a k-d tree.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_box(const gabion_context *context, gabion_box *core);

// Finds the neighbours whose box is at most `radius` from `point`, in a real grid or a k-d tree.
// `point` has four coordinates, with 0 for each axis that the domain lacks. Beyond a periodic
// boundary, give it as this block sees it. The call fills `found` with up to `room` of them, and
// stores how many there are.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_neighbors_near(const gabion_context *context,
                                            const double *point,
                                            double radius,
                                            gabion_neighbor *found,
                                            size_t room,
                                            size_t *count);

// Sends each neighbour in the grid the values of the block's `arrays` that it has as ghosts. A
// round carries the halos of one such call, and no other messages. The caller keeps the arrays.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_send_halo(const gabion_context *context,
                                       const gabion_array *arrays,
                                       size_t count);

// Takes the block's messages, and fills the ghosts of its `arrays` with the halos that the
// neighbours sent before the last exchange. The caller keeps the arrays.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_receive_halo(const gabion_context *context,
                                          const gabion_array *arrays,
                                          size_t count);

// Fills the ghosts of the `fields` of every block from its neighbours' cores. It is two passes
// with an exchange between them. The caller keeps the fields.
//
// Collective.
gabion_status gabion_master_exchange_halo(const gabion_master *master,
                                          const gabion_field *fields,
                                          size_t count);

// Writes the array of the whole grid to `file`, from `offset` on, with its last axis running
// fastest. Each block gives the core of its `field`. The caller keeps `field`, and the file stays
// open.
//
// Collective.
gabion_status gabion_master_write_array(const gabion_master *master,
                                        const gabion_file *file,
                                        uint64_t offset,
                                        const gabion_field *field);

// Returns the reverse of `gabion_master_write_array`: fills the core of each block's `field`,
// however the grid that wrote the file was cut.
//
// Collective.
gabion_status gabion_master_read_array(const gabion_master *master,
                                       const gabion_file *file,
                                       uint64_t offset,
                                       const gabion_field *field);

// Runs `work` on the blocks in the rounds of the `GABION_REDUCE_` constant `pattern`, with an
// exchange in between. Adjacent ids meet first, in groups of at most `radix`. The ids of all
// ranks' blocks must be 0 to `block_count` - 1. The caller keeps `user`.
//
// Collective.
gabion_status gabion_master_reduce(const gabion_master *master,
                                   int pattern,
                                   uint32_t block_count,
                                   uint32_t radix,
                                   gabion_step_fn work,
                                   void *user);

// As `gabion_master_reduce`, by a `schedule`, which the caller keeps.
//
// Collective.
gabion_status gabion_master_reduce_by(const gabion_master *master,
                                      int pattern,
                                      const gabion_schedule *schedule,
                                      gabion_step_fn work,
                                      void *user);

// In a swap of an array of `count` items, stores the part that this block has been sent.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_part(const gabion_context *context, size_t count, gabion_range *part);

// In a swap of an array of `count` items, stores the slice of this block's part that goes to the
// outgoing `block`.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_portion(const gabion_context *context,
                                     size_t count,
                                     uint32_t block,
                                     gabion_range *portion);

// Runs `send` on every block, and delivers what it sends to any block, as an exchange does. The
// messages pass through the groups of `schedule`, so that each block talks to few others. The
// caller keeps `schedule` and `user`.
//
// Collective.
gabion_status gabion_master_all_to_all(const gabion_master *master,
                                       const gabion_schedule *schedule,
                                       gabion_work_fn send,
                                       void *user);

// Folds one value of `bytes` from each block of all ranks, in block order, into every rank's
// `total`. The result does not depend on threads or ranks. `contribute` must not change its block,
// and `combine` runs on rank 0. Without any block, `total` is left alone. The caller keeps `user`.
//
// Collective.
gabion_status gabion_master_all_reduce(const gabion_master *master,
                                       gabion_contribute_fn contribute,
                                       gabion_combine_fn combine,
                                       void *user,
                                       void *total,
                                       size_t bytes);

// Sorts the `items` of all blocks, so that each block has about as many, in order, and none that
// belongs after those of the next block. Equal items keep their order. The blocks' ids must be 0
// to some number. `resize` and `compare` get the `user` of `items`, which the caller keeps.
//
// Collective.
gabion_status gabion_master_sort(const gabion_master *master,
                                 const gabion_field *items,
                                 gabion_resize_fn resize,
                                 gabion_compare_fn compare);

// Moves the `points` of all blocks so that each block has about as many, in a box of its own, and
// links the blocks anew. Their ids must be 0 to some number. If a point lies outside the domain,
// none moves. `resize` and `position` get the `user` of `points`. The caller keeps `partition` and
// `points`, and owns `*tree` until `gabion_tree_free`.
//
// Collective.
gabion_status gabion_master_partition(const gabion_master *master,
                                      const gabion_partition *partition,
                                      const gabion_field *points,
                                      gabion_resize_fn resize,
                                      gabion_position_fn position,
                                      gabion_tree **tree);

// Stores the box of `block`.
//
// Any thread may call it.
gabion_status gabion_tree_box(const gabion_tree *tree, uint32_t block, gabion_box *core);

// Stores the block whose box holds `point`, or `GABION_NO_BLOCK`. `point` has one coordinate for
// each axis.
//
// Any thread may call it.
gabion_status gabion_tree_block_at(const gabion_tree *tree, const double *point, uint32_t *block);

// Frees `tree`.
//
// Any thread may call it, once no other uses the tree.
gabion_status gabion_tree_free(gabion_tree *tree);

// Moves blocks to other ranks, with their links and the messages that wait for them. Any rank may
// name any block. The assigner follows, and local indices change. The master needs `save` and
// `load`. The caller keeps `moves`.
//
// Collective.
gabion_status gabion_master_move_blocks(const gabion_master *master,
                                        const gabion_move *moves,
                                        size_t count);

// Evens out the ranks' work by moving few blocks, and stores how many moved. Without `weigh`, a
// block's work is its time in passes since the last call. The caller keeps `user`.
//
// Collective.
gabion_status gabion_master_balance(const gabion_master *master,
                                    gabion_weigh_fn weigh,
                                    void *user,
                                    size_t *moved_count);

// Writes all ranks' blocks, links and pending messages, and rank 0's grid and `state`, to a `file`
// that has just been created. It takes the place of an older one only once it is whole and on the
// medium. The call closes and frees `file`, unless the master lacks `save` or `load`, an argument
// is null, or a request is open. The caller keeps `state`.
//
// Collective.
gabion_status gabion_master_checkpoint(const gabion_master *master,
                                       gabion_file *file,
                                       const void *state,
                                       size_t state_bytes);

// As `gabion_master_checkpoint`, but it returns once the blocks have been copied, and a thread
// writes the copy. If that fails, the world ends with its error.
//
// Collective.
gabion_status gabion_master_start_checkpoint(const gabion_master *master,
                                             gabion_file *file,
                                             const void *state,
                                             size_t state_bytes);

// Waits until the checkpoint that was started last has its name, and fails if it never will.
//
// One thread at a time may call a master.
gabion_status gabion_master_finish_checkpoint(const gabion_master *master);

// Fills an empty master from a checkpoint that any number of ranks wrote, and stores its state. If
// the file is damaged, the master stays empty. The call frees `file` as `gabion_master_checkpoint`
// does. The caller owns `*state`, until `gabion_bytes_free`.
//
// Collective.
gabion_status gabion_master_restore(const gabion_master *master,
                                    gabion_file *file,
                                    gabion_bytes **state);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GABION_H */

// It exists if <mpi.h> was included first.
#if defined(MPI_VERSION) && !defined(GABION_H_MPI)
#define GABION_H_MPI

// As `gabion_world_adopt_fortran`, for a C communicator.
//
// Collective.
static inline gabion_status gabion_world_adopt(MPI_Comm communicator,
                                               const gabion_world_options *options,
                                               gabion_world **world) {
  int is_started = 0, has_ended = 0;
  MPI_Initialized(&is_started);
  MPI_Finalized(&has_ended);
  // Without a running MPI, the library refuses any handle.
  MPI_Fint handle = is_started && !has_ended ? MPI_Comm_c2f(communicator) : 0;
  return gabion_world_adopt_fortran(handle, options, world);
}

#endif
