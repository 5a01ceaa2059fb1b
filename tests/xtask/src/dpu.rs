//! Builds the firmware, checks its size, and boots it in QEMU.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use defmt_decoder::{DecodeError, Table};
use gabion::io::{Listener, Server};
use gabion_firmware::dma::{self, Registers};
use object::{Object, ObjectSegment, ObjectSymbol};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::engine::Engine;
use crate::shell;
use crate::toolchain::cross;

pub(crate) const TARGET: &str = "aarch64-unknown-none";
const IMAGE: &str = "target/aarch64-unknown-none/release/gabion-dpu";
const MAX_CODE_BYTES: u64 = 256 << 10;
const MAX_RAM_BYTES: u64 = 2 << 20;
/// The machine has more, since QEMU and the registers of the copy engine need room too.
const MACHINE_BYTES: u64 = 16 << 20;
const TICK: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The file that clients give to --offload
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
    let code_bytes = address("rodata_end")? - start;
    let ram_bytes = end.context("it is empty")? - start;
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
    let clients = Server::bind(&options.path, &options.root)?.listen(dma::CLIENT_COUNT)?;
    // QEMU inherits it.
    let ram = File::from(memfd_create("gabion-dpu", MemfdFlags::empty())?);
    ram.set_len(MACHINE_BYTES)?;
    let engine = Engine::new(&clients, &ram)?;
    let mut qemu = qemu(options, &ram)?.spawn().context("cannot start qemu-system-aarch64")?;
    let log = qemu.stdout.take().expect("it is piped");
    let printer = std::thread::spawn(move || print(&table, log));
    let has_crashed = || engine.registers().state.load(Acquire) == dma::CRASHED;
    let is_over = || printer.is_finished() || has_crashed();
    std::thread::scope(|scope| {
        scope.spawn(|| engine.run(is_over));
        poll_clients(&clients, engine.registers(), is_over)
    })?;
    if has_crashed() {
        let words = engine.registers().last_words.iter().map(|byte| byte.load(Relaxed));
        let cause = String::from_utf8_lossy(&Vec::from_iter(words.take_while(|&byte| byte != 0)))
            .into_owned();
        clients.mark_crash(&cause)?;
        // The firmware logs the cause after it has left it here.
        std::thread::sleep(10 * TICK);
        qemu.kill()?;
    }
    printer.join().expect("printing does not panic")?;
    bail!("QEMU has ended: {}", qemu.wait()?)
}

/// Meets the board's clients, and shows them its state, until it `is_over`.
fn poll_clients(
    clients: &Listener,
    registers: &Registers,
    is_over: impl Fn() -> bool,
) -> Result<()> {
    let mut is_announced = false;
    while !is_over() {
        if !is_announced && registers.state.load(Acquire) == dma::SERVING {
            clients.announce()?;
            is_announced = true;
        }
        clients.beat(registers.heartbeat.load(Relaxed));
        clients.poll_clients(TICK);
    }
    Ok(())
}

fn qemu(Options { root, cores, qemu, .. }: &Options, ram: &File) -> Result<Command> {
    let mut command = Command::new("qemu-system-aarch64");
    let fixed = "-M virt,memory-backend=ram -cpu cortex-a72 -display none -nic none -monitor none \
        -chardev file,id=log,path=/dev/stdout -serial chardev:log \
        -global virtio-mmio.force-legacy=false -device virtio-9p-device,fsdev=root,mount_tag=root";
    command.args(fixed.split_whitespace()).args(["-smp", &cores.to_string(), "-kernel", IMAGE]);
    command.arg("-m").arg(format!("{MACHINE_BYTES}B")).arg("-object").arg(format!(
        "memory-backend-file,id=ram,share=on,size={MACHINE_BYTES}B,mem-path=/proc/self/fd/{}",
        ram.as_raw_fd()
    ));
    command
        .arg("-fsdev")
        .arg(ending_in("local,id=root,security_model=none,multidevs=remap,path=", root));
    command.args(qemu).stdin(Stdio::null()).stdout(Stdio::piped());
    // SAFETY: It makes one system call, so that QEMU ends however this process does.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    Ok(command)
}

/// Builds an option that ends in a path. In QEMU's options, a comma that is text is doubled.
fn ending_in(start: &str, path: &Path) -> OsString {
    let parts = Vec::from_iter(path.as_os_str().as_bytes().split(|&byte| byte == b','));
    OsString::from_vec([start.as_bytes(), &parts.join(&b",,"[..])].concat())
}

fn print(table: &Table, mut log: impl Read) -> Result<()> {
    let mut decoder = table.new_stream_decoder();
    let mut bytes = [0; 4096];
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
