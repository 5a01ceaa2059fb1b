//! `gabion.h`, from the sources of the C interface.

use anyhow::{Context, Result, ensure};
use cbindgen::{Builder, Config};

const CRATE: &str = "hosted/capi";
const HEADER: &str = "hosted/capi/include/gabion.h";

/// In the order of the header.
const SOURCES: &[&str] = &[
    "status",
    "world",
    "collective",
    "file",
    "request",
    "near",
    "bytes",
    "export",
    "group",
    "blocks/block",
    "blocks/context",
    "blocks/master",
    "blocks/pass",
    "blocks/grid",
    "blocks/real_grid",
    "blocks/array",
    "blocks/reduce",
    "blocks/items",
    "blocks/sort",
    "blocks/partition",
    "blocks/migrate",
    "blocks/checkpoint",
];

/// What the checked pointers of `argument.rs` are in C.
const POINTERS: [(&str, &str); 4] =
    [("In", "*const "), ("Out", "*mut "), ("InOut", "*mut "), ("Owned", "*mut ")];

/// Rewrites each `name<'a, T>` as `pointer T`.
fn unwrap(mut source: String, name: &str, pointer: &str) -> Result<String> {
    let opening = format!(" {name}<");
    while let Some(start) = source.find(&opening) {
        let inner = start + opening.len();
        let mut depth = 1;
        let length = source[inner..].find(|letter| {
            depth += i32::from(letter == '<') - i32::from(letter == '>');
            depth == 0
        });
        let end = inner + length.context("a `<` is not closed")?;
        let target = source[inner..end].trim_start_matches("'_, ").trim_start_matches("'a, ");
        source.replace_range(start..=end, &format!(" {pointer}{target}"));
    }
    Ok(source)
}

fn generate() -> Result<Vec<u8>> {
    let mut all = String::new();
    for name in SOURCES {
        let source = std::fs::read_to_string(format!("{CRATE}/src/{name}.rs"))?;
        all.extend(source.split_inclusive('\n').filter(|line| !line.starts_with("//!")));
    }
    all = all.replace(": Opaque", ": *mut c_void").replace(" *mut Opaque", " *mut *mut c_void");
    all = all.replace(", Opaque>", ", *mut c_void>");
    for (name, pointer) in POINTERS {
        all = unwrap(all, name, pointer)?;
    }
    let source = tempfile::Builder::new().suffix(".rs").tempfile()?;
    std::fs::write(&source, all)?;
    let config = Config::from_file(format!("{CRATE}/cbindgen.toml")).map_err(anyhow::Error::msg)?;
    let mut header = Vec::new();
    Builder::new().with_config(config).with_src(&source).generate()?.write(&mut header);
    Ok(header)
}

pub(crate) fn write() -> Result<()> {
    Ok(std::fs::write(HEADER, generate()?)?)
}

pub(crate) fn check() -> Result<()> {
    ensure!(std::fs::read(HEADER)? == generate()?, "{HEADER} is stale; run `cargo xtask header`");
    Ok(())
}
