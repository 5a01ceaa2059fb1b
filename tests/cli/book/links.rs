//! Each link leads to a file, and to a heading in it.

use std::path::Path;

use gabion_tests::workspace;

use super::{Page, manual, manual_and_readme};

/// Returns the targets of the links and pictures of `page`, other than web addresses.
fn targets(page: &Page) -> Vec<String> {
    let prose = page.prose();
    let all = prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    all.filter(|target| !target.contains("://")).map(str::to_owned).collect()
}

/// Returns the anchors that mdBook and GitHub give the headings of `page`.
fn anchors(page: &Page) -> Vec<String> {
    let mut anchors = Vec::new();
    for heading in page.prose().lines().filter(|line| line.starts_with('#')) {
        let mut anchor = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        anchor.retain(|character| character.is_alphanumeric() || "-_".contains(character));
        if anchors.contains(&anchor) {
            anchor += "-1";
        }
        anchors.push(anchor);
    }
    anchors
}

#[test]
fn each_link_leads_somewhere() {
    let mut pages = manual_and_readme();
    pages.push(Page::read("CONTRIBUTING.md".as_ref()));
    let mut broken = Vec::new();
    for page in &pages {
        for target in targets(page) {
            let (name, anchor) = target.split_once('#').unwrap_or((&target, ""));
            let path =
                if name.is_empty() { page.path.clone() } else { page.path.with_file_name(name) };
            let is_found = workspace().join(&path).exists()
                && (anchor.is_empty() || anchors(&Page::read(&path)).contains(&anchor.to_owned()));
            if !is_found {
                broken.push(format!("{}: {target}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_contents_list_every_page() {
    let contents = Page::read("docs/SUMMARY.md".as_ref());
    let listed = targets(&contents);
    for page in manual() {
        let is_listed = listed.iter().any(|target| Path::new("docs").join(target) == page.path);
        assert!(is_listed || page.path == contents.path, "{:?} is not listed", page.path);
    }
}
