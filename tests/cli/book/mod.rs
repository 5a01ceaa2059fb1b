//! The README and the manual: their examples work, and their links lead somewhere.

mod examples;
mod links;

use std::path::{Path, PathBuf};

use gabion_tests::workspace;

/// One Markdown file.
struct Page {
    /// The path below the workspace.
    path: PathBuf,
    text: String,
}

/// A fenced block of code or of output.
struct Block<'a> {
    language: &'a str,
    content: &'a str,
}

impl Page {
    fn read(path: &Path) -> Self {
        let text = std::fs::read_to_string(workspace().join(path));
        Self { path: path.into(), text: text.unwrap_or_else(|error| panic!("{path:?}: {error}")) }
    }

    fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        self.text.split("```").skip(1).step_by(2).map(|block| {
            let (language, content) = block.split_once('\n').unwrap();
            Block { language, content }
        })
    }

    /// Returns the text outside the fenced blocks.
    fn prose(&self) -> String {
        self.text.split("```").step_by(2).collect()
    }
}

/// Returns all pages of the manual.
fn manual() -> Vec<Page> {
    let mut folders = vec![PathBuf::from("docs")];
    let mut pages = Vec::new();
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(workspace().join(&folder)).unwrap() {
            let entry = entry.unwrap();
            let path = folder.join(entry.file_name());
            if entry.path().is_dir() {
                folders.push(path);
            } else if path.extension() == Some("md".as_ref()) {
                pages.push(Page::read(&path));
            }
        }
    }
    pages
}

fn manual_and_readme() -> Vec<Page> {
    let mut pages = manual();
    pages.push(Page::read("README.md".as_ref()));
    pages
}
