// Gabion's C interface. `cargo xtask header` makes this file from the sources of gabion-capi.
//
// - A call that fails returns a status other than GABION_OK, and gabion_last_error() says why. A
//   handle that it would have made is set to null.
// - A null pointer is an error, but for `user`, `options`, and data of length 0.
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

// Opens a plain file, or a set by its stub, its config or their folder, for reading.
#define GABION_OPEN_READ 1

// As `GABION_OPEN_READ`, for changes in place too.
#define GABION_OPEN_UPDATE 2

// Starts an empty plain file, which replaces the path only when it is closed.
#define GABION_OPEN_CREATE 3

// Starts an empty striped set, which replaces the path only when it is closed.
#define GABION_OPEN_CREATE_SET 4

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

// Each group sends to its first block, which alone goes on. Block 0 is left at the end.
#define GABION_REDUCE_MERGE 1

// Each block sends to all of its group, and all go on.
#define GABION_REDUCE_SWAP 2

// A merge, and then a broadcast.
#define GABION_REDUCE_ALL 3

// A merge backwards: from block 0 to all.
#define GABION_REDUCE_BROADCAST 4

// Memory that a file's offload service can reach.
typedef struct gabion_buffer gabion_buffer;

// Received bytes: one part for each member after an allgather, and else a single part.
typedef struct gabion_bytes gabion_bytes;

// One block's view of the others, for the length of a callback.
typedef struct gabion_context gabion_context;

// A plain file or a striped set that all ranks have open. A failed call leaves the world standing.
typedef struct gabion_file gabion_file;

// One rank's member of a group of all ranks. A failed call leaves the world standing.
typedef struct gabion_group gabion_group;

// Where a block is loaded from.
typedef struct gabion_loader gabion_loader;

// The blocks of one rank. Its callbacks run on its own threads, several at once, but never two on
// one block. One that fails ends the world, and none may call the master.
typedef struct gabion_master gabion_master;

// A read or write under way.
typedef struct gabion_request gabion_request;

// Where a block is saved to.
typedef struct gabion_saver gabion_saver;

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
  // Treats each run of this many ranks as a node. Default: the ranks of each host.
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

// How a file is laid out and served. Rank 0's options count. Gabion copies the strings.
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
  // `MPI_THREAD_MULTIPLE`, a rank of an adopted world serves others only while it is inside Gabion.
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
  // Its start in the file.
  uint64_t offset;
  // Its memory, which no other range of the call may overlap.
  void *data;
  // Its length.
  size_t bytes;
} gabion_read_range;

// One range of a vectored write.
typedef struct {
  // Its start in the file.
  uint64_t offset;
  // Its memory.
  const void *data;
  // Its length.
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
  // The number that are NaN.
  uint64_t nan_count;
  // The number that are infinite.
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

// Who meets in a barrier, an allgather or a fence, and for how long.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // The ranks, in an order that all of them give. Default: all ranks.
  const uint32_t *ranks;
  // The length of `ranks`.
  size_t rank_count;
  // It fails for all of them if it has not ended after this time. Default: no limit.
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

// Takes one message. It borrows `sender`, and `data`, which is aligned to 16 bytes, until it returns.
typedef gabion_status (*gabion_message_fn)(const gabion_neighbor *sender,
                                           const void *data,
                                           size_t bytes,
                                           void *user);

// Frees a block.
typedef void (*gabion_destroy_fn)(void *block, void *user);

// The memory that destroying a block would free.
typedef uint64_t (*gabion_measure_fn)(void *block, void *user);

// Writes a block to `saver`, which is lent to it until it returns.
typedef gabion_status (*gabion_save_fn)(void *block, const gabion_saver *saver, void *user);

// Reads all that was saved from the lent `loader`, and stores a new block, which the master then
// owns. If it fails, it frees what it has made.
typedef gabion_status (*gabion_load_fn)(const gabion_loader *loader, void *user, void **block);

// How a master is made. A limit on memory or on resident blocks needs all four callbacks.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // This rank's budget for blocks and messages. The rest is spilled. Default: no limit.
  uint64_t memory_bytes;
  // The most blocks that this rank keeps in memory. Default: no limit.
  uint32_t resident_block_count;
  // The threads that run blocks, the calling one included. Default: this rank's share of the cores.
  uint32_t thread_count;
  // The folder to spill to. Gabion copies the string. Default: the temporary folder.
  const char *spill_dir;
  // Default: blocks are not freed.
  gabion_destroy_fn destroy;
  // It is asked after each pass.
  gabion_measure_fn measure;
  // The block is destroyed afterwards.
  gabion_save_fn save;
  // The block may get another address than it had.
  gabion_load_fn load;
  // The last argument of those four. It must outlive the master.
  void *user;
} gabion_master_options;

// Works on one block. It borrows `block` and `context` until it returns.
typedef gabion_status (*gabion_work_fn)(void *block, const gabion_context *context, void *user);

// A domain of voxels, and how to cut it into blocks. Block ids run fastest along axis 0.
typedef struct {
  // The `sizeof` this struct.
  size_t size;
  // From 1 to 4. Later entries of the arrays are not read.
  uint32_t axis_count;
  // Default: the product of the divisions.
  uint32_t block_count;
  // The width along each axis.
  uint64_t shape[4];
  // How far each block is widened on both sides of each axis.
  uint32_t ghosts[4];
  // The number of blocks along each axis. The grid chooses where it is 0.
  uint32_t divisions[4];
  // Where it is not 0, the two ends of the axis are joined.
  uint32_t periodic[4];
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

// Stores a new block for the lent `cell`, which the master then owns. If it fails, it frees what it has made.
typedef gabion_status (*gabion_make_fn)(const gabion_cell *cell, void *user, void **block);

// One block's part in one round of a reduction. A block is often among its own partners. Later
// versions may add fields at the end.
typedef struct {
  // The number of exchanges before this step.
  uint32_t round;
  // 1 if the reduction ends with this step, and else 0.
  uint32_t is_last;
  // The blocks that have sent to this one, in ascending order.
  const uint32_t *incoming;
  // Their number.
  size_t incoming_count;
  // The blocks to send to, in ascending order.
  const uint32_t *outgoing;
  // Their number.
  size_t outgoing_count;
} gabion_step;

// Takes one step. It borrows `block`, `context` and `step` until it returns.
typedef gabion_status (*gabion_step_fn)(void *block,
                                        const gabion_context *context,
                                        const gabion_step *step,
                                        void *user);

// Fills the lent `value`, which is aligned to 16 bytes, with a block's contribution.
typedef gabion_status (*gabion_contribute_fn)(void *block, void *value, void *user);

// Folds `next` into `total`. It borrows both, and they are aligned to 16 bytes.
typedef void (*gabion_combine_fn)(void *total, const void *next, void *user);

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

// The message of this thread's last failure, or "". Gabion owns it, until this thread's next failure.
//
// Any thread may call it.
const char *gabion_last_error(void);

// The system's error number behind this thread's last failure, or 0.
//
// Any thread may call it.
int gabion_last_errno(void);

// Copies `message` and returns `GABION_ERROR_CALLBACK`, for a callback to return.
//
// Any thread may call it.
gabion_status gabion_fail(const char *message);

// The library's version, such as "0.1.0". The text is static.
//
// Any thread may call it.
const char *gabion_version(void);

// 1 if the library was built with MPI, and else 0.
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

// Moves the messages that are due, and fails if any rank has. Call it now and then during long work.
//
// Any thread may call it.
gabion_status gabion_world_check(const gabion_world *world);

// Ends the world: every rank's calls fail with a copy of `message`. The handle must still be closed.
//
// Any thread may call it.
gabion_status gabion_world_abort(const gabion_world *world,
                                 const char *message);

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

// As `gabion_file_write`, for many ranges. Where they overlap, the later one wins. The caller keeps them.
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

// Stores 1 if `gabion_request_wait` would return at once, and else 0. The caller keeps the request.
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

// Stores the block's id.
//
// Only the callback that got `context` may call it.
gabion_status gabion_context_id(const gabion_context *context, uint32_t *id);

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

// Takes the messages that the last exchange delivered, and calls `each` on this thread for one after
// another: by sender, and then in the order of sending. `each` may send. The caller keeps `user`.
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

// Adds block `id`, which belongs to rank `id` modulo the number of ranks, with a copy of its
// `neighbors`. The master owns `block` from now on, and destroys it if the call fails.
//
// One thread at a time may call a master.
gabion_status gabion_master_add(const gabion_master *master,
                                uint32_t id,
                                void *block,
                                const gabion_neighbor *neighbors,
                                size_t neighbor_count);

// Stores this rank's block `id`, loaded if need be. The caller borrows it, and may change it, until
// its next call of the master.
//
// One thread at a time may call a master.
gabion_status gabion_master_get(const gabion_master *master, uint32_t id, void **block);

// Runs `work` on each of this rank's blocks. It waits for no other rank. The caller keeps `user`.
//
// One thread at a time may call a master.
gabion_status gabion_master_for_each(const gabion_master *master, gabion_work_fn work, void *user);

// Delivers all that was sent since the last exchange, and drops the messages that nobody took.
//
// Collective.
gabion_status gabion_master_exchange(const gabion_master *master);

// Fills an empty master with this rank's run of the grid's blocks, each linked to all that it
// touches. The caller keeps `grid` and `user`.
//
// Every rank makes the same call, from one thread, but none waits.
gabion_status gabion_master_add_grid(const gabion_master *master,
                                     const gabion_grid *grid,
                                     gabion_make_fn make,
                                     void *user);

// Runs `work` on the blocks in the rounds of the `GABION_REDUCE_` constant `pattern`, with an
// exchange in between. Adjacent ids meet first, in groups of at most `radix`. The ids of all ranks'
// blocks must be 0 to `block_count` - 1. The caller keeps `user`.
//
// Collective.
gabion_status gabion_master_reduce(const gabion_master *master,
                                   int pattern,
                                   uint32_t block_count,
                                   uint32_t radix,
                                   gabion_step_fn work,
                                   void *user);

// Folds one value of `bytes` from each block of all ranks, in block order, into every rank's `total`.
// The result does not depend on threads or ranks. `contribute` must not change its block, and
// `combine` runs on rank 0. Without any block, `total` is left alone. The caller keeps `user`.
//
// Collective.
gabion_status gabion_master_all_reduce(const gabion_master *master,
                                       gabion_contribute_fn contribute,
                                       gabion_combine_fn combine,
                                       void *user,
                                       void *total,
                                       size_t bytes);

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
