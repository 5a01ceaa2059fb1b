//! The registers of the copy engine that the QEMU board has. QEMU has no such device, so
//! `cargo xtask dpu` plays it: it reads these registers, and copies between the board's RAM and
//! the clients' memory. The board itself has no address for that memory.

use core::sync::atomic::{AtomicU8, AtomicU32};

/// Where the board's RAM starts.
pub const RAM_ADDRESS: usize = 0x4000_0000;
/// Where the registers lie. That is past the image.
pub const REGISTERS_ADDRESS: usize = RAM_ADDRESS + (8 << 20);
/// There are 256 clients, and room for some that only ask for the status.
pub const CLIENT_COUNT: usize = 264;
/// The most copies under way.
pub const CHANNEL_COUNT: usize = 32;

/// A channel's copy has completed, or it has none.
pub const DONE: u32 = 0;
/// The board asks a channel to copy from a client.
pub const FETCH: u32 = 1;
/// The board asks a channel to copy to a client.
pub const STORE: u32 = 2;
/// The board asks a channel to tell a client that it has `offset` answers.
pub const NOTIFY: u32 = 3;
/// A channel's copy has failed, because the client has no such bytes.
pub const OUT_OF_RANGE: u32 = 4;
/// A channel's copy has failed, because the client has gone.
pub const GONE: u32 = 5;

/// No client has the number. The engine sets this.
pub const VACANT: u32 = 0;
/// A client has the number. The engine sets this.
pub const ATTACHED: u32 = 1;
/// That client has gone. The engine sets this.
pub const LEFT: u32 = 2;
/// The board is done with a client that has gone.
pub const RELEASED: u32 = 3;

/// The board serves.
pub const SERVING: u32 = 1;
/// The board has crashed, and has left the cause.
pub const CRASHED: u32 = 2;

/// One copy.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct Channel {
    /// The board writes an order last, and the engine replaces it by the outcome.
    pub state: AtomicU32,
    /// The client.
    pub client: AtomicU32,
    /// The offset in that client's memory.
    pub offset: AtomicU32,
    /// The address in the board's RAM.
    pub address: AtomicU32,
    /// The number of bytes to copy.
    pub bytes: AtomicU32,
}

/// The doorbell of one client.
#[derive(Debug)]
#[repr(C)]
pub struct Client {
    /// [`VACANT`], [`ATTACHED`], [`LEFT`] or [`RELEASED`].
    pub state: AtomicU32,
    /// The count of commands that the client last rang.
    pub command_count: AtomicU32,
    /// The client's process id.
    pub process: AtomicU32,
}

/// All registers. They start as zeros.
#[derive(Debug)]
#[repr(C)]
pub struct Registers {
    /// The copies.
    pub channels: [Channel; CHANNEL_COUNT],
    /// The doorbells.
    pub clients: [Client; CLIENT_COUNT],
    /// All clients from this number on are vacant.
    pub client_limit: AtomicU32,
    /// Whether the board serves.
    pub state: AtomicU32,
    /// A number that the board changes while it lives.
    pub heartbeat: AtomicU32,
    /// The cause of a crash, up to the first zero.
    pub last_words: [AtomicU8; 512],
}
