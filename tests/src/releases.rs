//! The released versions of Gabion, from git's history.

use std::path::PathBuf;
use std::process::Command;

use crate::workspace;

/// The commit of each release, oldest first.
const COMMITS: [&str; 1] = ["9a9fb22"];

/// Returns the source tree of each release, which is unpacked into `target/releases` on first use.
///
/// # Panics
/// If git is missing, or the checkout lacks that much history.
pub fn releases() -> Vec<PathBuf> {
    let unpack = |commit: &str| {
        let tree = workspace().join("target/releases").join(commit);
        if !tree.exists() {
            // Several tests may do this at once.
            let script = "mkdir -p \"$1.$$\"
                git -c safe.directory='*' archive \"$0\" |
                    tar --extract --touch --directory \"$1.$$\"
                mv --no-target-directory \"$1.$$\" \"$1\" || rm -r \"$1.$$\"";
            let mut command = Command::new("bash");
            command.current_dir(workspace()).args(["-eo", "pipefail", "-c", script, commit]);
            let status = command.arg(&tree).status();
            assert!(status.is_ok_and(|status| status.success()), "git does not have {commit}");
        }
        tree
    };
    COMMITS.map(unpack).into()
}
