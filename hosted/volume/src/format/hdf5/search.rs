//! Chooses the dataset to read: the one that the user names, or else the only array.

use std::collections::{HashSet, VecDeque};

use rust_hdf5::format::messages::MSG_DATA_LAYOUT;

use super::attributes::Attributes;
use super::dataset::{datatype_of, shape_of};
use super::tree::{Node, Target, Tree};
use super::{element, imaris};
use crate::format::packing::Attributes as _;
use crate::format::{Problem, listing, only};

const MAX_OBJECT_COUNT: usize = 10_000;

/// Returns the path and the place of the dataset. *Collective.*
pub(super) fn choose(
    tree: &mut Tree<'_, '_>,
    name: Option<&str>,
) -> Result<(String, Node), Problem> {
    let name = match name {
        Some(name) => name.to_owned(),
        None => only(candidates(tree)?)?,
    };
    match tree.find(&tree.root(), &name)? {
        Target::Node(node) if node.object()?.has(MSG_DATA_LAYOUT) => Ok((name, node)),
        Target::Lost(problem) => Err(problem),
        _ => {
            let advice = match candidates(tree) {
                Ok(names) if !names.is_empty() => format!("choose one of {}", listing(names)),
                _ => "list its datasets with h5ls -r".into(),
            };
            Err(Problem::new(format!("it has no dataset {name:?}"), advice))
        }
    }
}

/// Returns the paths of the arrays. If there are none, those of the other datasets.
fn candidates(tree: &mut Tree<'_, '_>) -> Result<Vec<String>, Problem> {
    let root = tree.root();
    let mut seen = HashSet::from([root.id()]);
    let mut groups = VecDeque::from([(String::new(), root)]);
    let (mut arrays, mut others) = (Vec::new(), Vec::new());
    while let Some((group_path, group)) = groups.pop_front() {
        for (name, link) in tree.links(&group)?.iter() {
            let path = format!("{group_path}/{name}");
            let node = match tree.follow(&group, link)? {
                Target::Node(node) => node,
                Target::Nothing => continue,
                // It may be the very array that the user means.
                Target::Lost(_) => {
                    arrays.push(path);
                    continue;
                }
            };
            if !seen.insert(node.id()) {
                continue;
            }
            if seen.len() > MAX_OBJECT_COUNT {
                let cause = format!("it has over {MAX_OBJECT_COUNT} groups and datasets");
                return Err(Problem::new(cause, "choose one with --dataset"));
            }
            match kind_of(&node)? {
                Kind::Group => groups.push_back((path, node)),
                Kind::Array => arrays.push(path),
                Kind::OtherDataset => others.push(path),
            }
        }
    }
    if arrays.iter().any(|path| imaris::is_full_image(path)) {
        arrays.retain(|path| imaris::is_full_image(path));
    }
    Ok(if arrays.is_empty() { others } else { arrays })
}

enum Kind {
    /// A group, or a named type, which is as good as an empty group.
    Group,
    Array,
    /// A single value, text, or the coordinates along an axis of another dataset.
    OtherDataset,
}

fn kind_of(node: &Node) -> Result<Kind, Problem> {
    let object = node.object()?;
    if !object.has(MSG_DATA_LAYOUT) {
        return Ok(Kind::Group);
    }
    // A type that cannot be decoded may still be one of numbers.
    let is_text = datatype_of(&object).is_ok_and(|datatype| element::is_text(&datatype));
    let is_other = match shape_of(&object)?.dims.len() {
        0 => true,
        1 if !is_text => {
            Attributes::of(&object)?.text("CLASS").as_deref() == Some("DIMENSION_SCALE")
        }
        _ => is_text,
    };
    Ok(if is_other { Kind::OtherDataset } else { Kind::Array })
}
