//! The public API of each crate, as a list in `tests/api`. What a release has in it must stay.
//!
//! The lists leave out private modules, so that code can move between files.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::shell::{self, cargo};

const CRATES: [&str; 5] =
    ["gabion", "gabion_accel", "gabion_core", "gabion_firmware", "gabion_volume"];
/// Rustdoc's JSON is not stable. Cargo must not see the variable, or it would build everything
/// anew.
const RUSTDOC: &str = "#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc \"$@\"\n";

/// The API of one crate, as it is today.
struct Api {
    /// Where its list lies.
    path: String,
    list: String,
    /// The names of the methods that some trait of it leaves to its implementors.
    required_methods: HashSet<String>,
}

/// Runs rustdoc. Any warning of rustdoc's is an error.
fn document() -> Result<Vec<Api>> {
    let wrapper = gabion_tests::workspace().join("target/rustdoc");
    fs::write(&wrapper, RUSTDOC)?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;
    let mut command = cargo(
        "doc --locked --no-deps --lib --workspace --exclude xtask* --exclude gabion-python \
        --features mpi --target-dir target",
    );
    command
        .env("RUSTDOC", wrapper)
        .env("RUSTDOCFLAGS", "-D warnings -Z unstable-options --output-format json");
    shell::run(&mut command)?;
    let mut apis = Vec::new();
    for name in CRATES {
        let json = format!("target/doc/{name}.json");
        let builder = public_api::Builder::from_rustdoc_json(&json);
        let items = builder.omit_blanket_impls(true).build()?.to_string();
        // Of the traits that the compiler adds, programs rely on `Send` and `Sync`.
        let is_kept = |line: &&str| {
            !["Freeze for", "Unpin for", "UnwindSafe for", "StructuralPartialEq for"]
                .iter()
                .any(|name| line.contains(name))
        };
        apis.push(Api {
            path: format!("tests/api/{name}.txt"),
            list: items.split_inclusive('\n').filter(is_kept).collect(),
            required_methods: required_methods(&serde_json::from_slice(&fs::read(json)?)?),
        });
    }
    let modules = public_modules(apis.iter().map(|api| &*api.list));
    for api in &mut apis {
        api.list = without_private_modules(&api.list, &modules);
    }
    Ok(apis)
}

fn required_methods(documentation: &Value) -> HashSet<String> {
    let items = documentation["index"].as_object().into_iter().flat_map(|index| index.values());
    let required = items.filter(|item| item["inner"]["function"]["has_body"] == false);
    required.filter_map(|item| Some(item["name"].as_str()?.to_owned())).collect()
}

fn public_modules<'a>(lists: impl Iterator<Item = &'a str>) -> HashSet<String> {
    let lines = lists.flat_map(str::lines);
    lines.filter_map(|line| Some(line.strip_prefix("pub mod ")?.to_owned())).collect()
}

fn is_in_path(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_' || letter == ':'
}

/// Cuts from each path to a type the modules that are not among `public`. Other crates have none.
fn without_private_modules(list: &str, public: &HashSet<String>) -> String {
    let shorten = |path: &str| {
        let mut parts = Vec::from_iter(path.split("::"));
        let Some(item) = parts.iter().position(|part| part.starts_with(char::is_uppercase)) else {
            return path.to_owned();
        };
        let is_public = |count: &usize| public.contains(&parts[..*count].join("::"));
        let kept_count = (1..=item).rfind(is_public).unwrap_or(item.min(1));
        parts.drain(kept_count..item);
        parts.join("::")
    };
    list.split_inclusive(|letter| !is_in_path(letter)).map(shorten).collect()
}

/// Returns the lines that show why a program for the `released` API may not build against
/// `today`'s.
fn breaks(released: &str, today: &str, required_methods: &HashSet<String>) -> Vec<String> {
    let [old, new] = [released, today].map(|list| HashSet::<_>::from_iter(list.lines()));
    let declared = |keyword: &str, path: &str| {
        let names = released.lines().filter_map(|line| line.strip_prefix(keyword));
        names.map(first_path).any(|name| name == path)
    };
    let has_fields =
        |path: &str| released.lines().any(|line| line.starts_with(&format!("pub {path}::")));
    let is_demanding = |line: &str| {
        let item = line.trim_start_matches("#[non_exhaustive] ").trim_start_matches("pub ");
        let method = item.split_once("fn ").filter(|(before, _)| !before.contains("::"));
        let path = first_path(method.map_or(item, |(_, rest)| rest));
        let Some((owner, name)) = path.rsplit_once("::") else { return false };
        match method {
            Some(_) => declared("pub trait ", owner) && required_methods.contains(name),
            None => {
                declared("pub enum ", owner)
                    || (declared("pub struct ", owner) && has_fields(owner))
            }
        }
    };
    let gone = released.lines().filter(|line| !new.contains(line));
    let added = today.lines().filter(|line| !old.contains(line) && is_demanding(line));
    gone.map(|line| format!("- {line}")).chain(added.map(|line| format!("+ {line}"))).collect()
}

fn first_path(text: &str) -> &str {
    text.split(|letter| !is_in_path(letter)).next().unwrap_or_default().trim_end_matches(':')
}

pub(crate) fn write() -> Result<()> {
    document()?.iter().try_for_each(|api| Ok(fs::write(&api.path, &api.list)?))
}

pub(crate) fn check() -> Result<()> {
    let apis = document()?;
    for release in gabion_tests::releases() {
        // A crate may be younger than a release.
        let read = |api: &Api| fs::read_to_string(release.join(&api.path)).unwrap_or_default();
        let lists = Vec::from_iter(apis.iter().map(read));
        let modules = public_modules(lists.iter().map(String::as_str));
        ensure!(!modules.is_empty(), "{release:?} has no list of its API");
        for (api, list) in apis.iter().zip(&lists) {
            let released = without_private_modules(list, &modules);
            let breaks = breaks(&released, &api.list, &api.required_methods).join("\n");
            ensure!(breaks.is_empty(), "this breaks programs for {release:?}:\n{breaks}");
        }
    }
    for Api { path, list, .. } in &apis {
        ensure!(fs::read_to_string(path)? == *list, "{path} is out of date; run `cargo xtask api`");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELEASED: &str = "pub mod gabion\npub enum gabion::Closed\npub gabion::Closed::A\n\
        #[non_exhaustive] pub enum gabion::Open\npub struct gabion::Point\n\
        pub gabion::Point::x: u8\n\
        pub trait gabion::Store: core::Send\npub fn gabion::run() -> gabion::Point\n";

    #[test]
    fn a_type_may_move_between_private_modules() {
        let modules = public_modules(["pub mod gabion\npub mod gabion::io"].into_iter());
        let line =
            "pub fn gabion::io::open(x: gabion::io::set::name::Name) -> std::io::error::Error";
        let expected = "pub fn gabion::io::open(x: gabion::io::Name) -> std::Error";
        assert_eq!(without_private_modules(line, &modules), expected);
    }

    #[test]
    fn only_what_old_programs_can_ignore_may_be_added_and_nothing_may_go() {
        let required = HashSet::from(["load".to_owned()]);
        for (line, is_break) in [
            ("pub gabion::Open::B", false),
            ("pub fn gabion::Closed::load(&self)", false),
            ("pub const gabion::Closed::MAX: u8", false),
            ("pub fn gabion::Store::provided(&self)", false),
            ("pub gabion::Closed::B(fn (u8))", true),
            ("pub gabion::Point::y: u8", true),
            ("pub async fn gabion::Store::load(&self)", true),
        ] {
            let found = breaks(RELEASED, &format!("{RELEASED}{line}\n"), &required);
            assert_eq!(found.len(), usize::from(is_break), "{line}");
        }
        assert_eq!(breaks(RELEASED, &RELEASED.replace("run()", "run(u8)"), &required).len(), 1);
    }
}
