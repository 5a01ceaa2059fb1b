//! The C interface. Its reference is `include/gabion.h`, which cbindgen makes from these sources.
//!
//! ```c
//! gabion_world *world;
//! if (gabion_world_create(NULL, &world) != GABION_OK) {
//!     fprintf(stderr, "%s\n", gabion_last_error());
//! }
//! ```
//!
//! Every pointer arrives as a type of `argument`, which has the layout of the C pointer. Only C can
//! make one, and by calling it promises that the pointer is null or as the header describes. The
//! functions themselves therefore need no `unsafe`.

#![allow(non_camel_case_types, reason = "the names are those of the header")]
#![allow(unreachable_pub, reason = "cbindgen exports what is `pub`")]

mod argument;
mod blocks;
mod bytes;
mod collective;
mod export;
mod file;
mod group;
mod near;
mod request;
mod status;
mod world;
