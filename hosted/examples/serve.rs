//! The least that a DPU with Linux has to run: `serve MEMORY ROOT` does what `gabion serve` does,
//! until it is killed.

use gabion::io::{Options, Server};
use gabion::{Error, Result};

fn main() -> Result<()> {
    let [_, memory, root] = &Vec::from_iter(std::env::args_os())[..] else {
        return Err(Error::other("usage: serve MEMORY ROOT"));
    };
    Server::bind(memory, root)?.serve(&Options::new(), || false)
}
