//! `gabion fuse` beside `cp` of the same bytes, and beside `h5fuse`.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use gabion_tests::{mix, peers};

use super::{GABION, GIB, Options, print_head, repeat, warm_pages};
use crate::shell;

pub(super) fn run(options: &Options, folder: &Path) -> Result<()> {
    let [whole, stub, copy] = ["whole", "set", "copy"].map(|name| folder.join(name));
    let mebibyte: Vec<u8> = (0..1 << 17).flat_map(|index| mix(index).to_le_bytes()).collect();
    let mut file = fs::File::create(&whole)?;
    (0..1024).try_for_each(|_| file.write_all(&mebibyte))?;
    let timed = |command: &mut Command, output: &Path| -> Result<f64> {
        // No program pays for writing back, or for deleting, what another left.
        drop(fs::remove_file(&copy));
        shell::read(&mut Command::new("sync"))?;
        warm_pages(2 * GIB);
        let started = Instant::now();
        shell::read(command)?;
        let seconds = started.elapsed().as_secs_f64();
        shell::read(Command::new("cmp").arg(&whole).arg(output)).map(|_| seconds)
    };
    print_head("1 GiB in 4 subfiles | Gabion, s | Time over `cp`'s | Speed-up over one `h5fuse`");
    for stripe in ["64KiB", "1MiB"] {
        shell::read(Command::new(GABION).arg("split").args([&whole, &stub]).args([
            "--subfiles",
            "4",
            "--stripe-size",
            stripe,
        ]))?;
        let [cp, ours] = repeat(options, || {
            let cp = timed(Command::new("cp").args([&whole, &copy]), &copy)?;
            Ok([
                cp,
                timed(Command::new(GABION).arg("fuse").arg(&stub).arg("-o").arg(&copy), &copy)?,
            ])
        })?;
        let theirs = timed(
            Command::new(peers("io").join("bin/h5fuse")).arg("-q").current_dir(folder),
            &stub,
        )?;
        fs::write(&stub, "")?;
        println!("| {stripe} stripes | {ours} | {} | {} |", &ours / &cp, theirs / &ours);
    }
    Ok(())
}
