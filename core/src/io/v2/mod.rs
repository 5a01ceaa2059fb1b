//! Version 2 of the wire between a client and a concentrator, which can grow.
//!
//! Every number is little-endian and has a fixed width, so the two ends may be different builds on
//! different processors. No signature here holds a size. A later version appends words, and gives
//! zero the old meaning: a decoder reads a missing word as zero, and refuses a command with a word,
//! a flag or an operation that it does not know.
//!
//! ```
//! use gabion_core::io::Target;
//! use gabion_core::io::v2::{Command, Operation};
//!
//! let command = Command::new(Operation::Crc32c, Target::default(), 4096, 1 << 20);
//! let mut longer_slot = vec![0; 2 * Command::wire_bytes()];
//! command.encode(&mut longer_slot);
//! assert_eq!(Command::decode(&longer_slot), Ok(command));
//! ```

mod answer;
mod command;
mod version;

pub use answer::Answer;
pub use command::{Command, Operation};
pub use version::Versions;
