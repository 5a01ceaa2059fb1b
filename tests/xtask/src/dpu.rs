//! Builds the firmware, checks its size, and boots it in QEMU.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use defmt_decoder::{DecodeError, Table};
use gabion::io::Server;
use object::{Object, ObjectSegment, ObjectSymbol};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::shell;
use crate::toolchain::cross;

pub(crate) const TARGET: &str = "aarch64-unknown-none";
const IMAGE: &str = "target/aarch64-unknown-none/release/gabion-dpu";
const MAX_CODE_BYTES: u64 = 128 << 10;
const MAX_RAM_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The file to share as memory, which clients give to --offload
    #[arg(value_parser = absolute)]
    path: PathBuf,
    /// The folder that the firmware stores files in
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    root: PathBuf,
    /// The emulated cores
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=4))]
    cores: u8,
    /// More arguments for QEMU
    #[arg(last = true)]
    qemu: Vec<OsString>,
}

fn absolute(path: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(path)
}

/// Returns the image.
pub(crate) fn build() -> Result<Vec<u8>> {
    let arguments = "build --locked --release -p gabion-firmware --target-dir target";
    shell::read(&mut cross(arguments, TARGET, "core")?)?;
    let image = std::fs::read(IMAGE)?;
    let file = object::File::parse(&*image)?;
    let address = |name| file.symbol_by_name(name).map(|found| found.address()).context(name);
    let start = address("text_begin")?;
    let end = file.segments().map(|segment| segment.address() + segment.size()).max();
    let (code_bytes, ram_bytes) =
        (address("rodata_end")? - start, end.context("it is empty")? - start);
    eprintln!(
        "The firmware has {code_bytes} bytes of code and constants, and needs {ram_bytes} of RAM."
    );
    ensure!(
        code_bytes <= MAX_CODE_BYTES && ram_bytes <= MAX_RAM_BYTES,
        "the firmware is too large"
    );
    Ok(image)
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let table = Table::parse(&build()?)?.context("the image has no log table")?;
    let server = Server::bind(&options.path, &options.root)?;
    let mut qemu = qemu(options)?.spawn().context("cannot start qemu-system-aarch64")?;
    let log = qemu.stdout.take().expect("it is piped");
    let printer = std::thread::spawn(move || print(&table, log));
    server.watch(|| printer.is_finished())?;
    printer.join().expect("printing does not panic")?;
    bail!("QEMU has ended: {}", qemu.wait()?)
}

fn qemu(Options { path, root, cores, qemu }: &Options) -> Result<Command> {
    let mut command = Command::new("qemu-system-aarch64");
    let fixed = "-M virt -cpu cortex-a72 -m 16M -display none -nic none -monitor none \
        -chardev file,id=log,path=/dev/stdout -serial chardev:log \
        -global virtio-mmio.force-legacy=false -device ivshmem-plain,memdev=shared \
        -device virtio-9p-device,fsdev=root,mount_tag=root";
    command.args(fixed.split_whitespace()).args(["-smp", &cores.to_string(), "-kernel", IMAGE]);
    let memory = format!(
        "memory-backend-file,id=shared,share=on,size={}B,mem-path=",
        path.metadata()?.len()
    );
    command.arg("-object").arg(ending_in(&memory, path));
    command
        .arg("-fsdev")
        .arg(ending_in("local,id=root,security_model=none,multidevs=remap,path=", root));
    command.args(qemu).stdin(Stdio::null()).stdout(Stdio::piped());
    // SAFETY: It makes one system call, so that QEMU ends however this process does.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    Ok(command)
}

/// In QEMU's options, a comma that is text is doubled.
fn ending_in(start: &str, path: &Path) -> OsString {
    let parts = Vec::from_iter(path.as_os_str().as_bytes().split(|&byte| byte == b','));
    OsString::from_vec([start.as_bytes(), &parts.join(&b",,"[..])].concat())
}

fn print(table: &Table, mut log: impl Read) -> Result<()> {
    let (mut decoder, mut bytes) = (table.new_stream_decoder(), [0; 4096]);
    while let len @ 1.. = log.read(&mut bytes)? {
        decoder.received(&bytes[..len]);
        loop {
            match decoder.decode() {
                Ok(frame) => println!("{}", frame.display(false)),
                Err(DecodeError::UnexpectedEof) => break,
                Err(DecodeError::Malformed) => println!("(a damaged log frame)"),
            }
        }
    }
    Ok(())
}
