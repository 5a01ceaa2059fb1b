//! The tree as one process sees it: the mode's shape, less the daemons that are lost.
//!
//! An orphan hangs below its nearest living ancestor. Departures come in the head's order, so all
//! processes pass through the same views, and a parent passes through each before its children.

use alloc::sync::Arc;
use alloc::vec::Vec;

use hashbrown::HashMap;

use super::message::Departure;
use super::scope::Participants;
use super::{DaemonIndex, GroupError, Mode, Name, Roster, Tree};

#[derive(Debug)]
pub(super) struct View {
    pub(super) own: Name,
    pub(super) head: Name,
    pub(super) roster: Arc<Roster>,
    /// The parent in the tree. The head and tools have none.
    pub(super) parent: Option<Name>,
    /// Where this process reports its own arrival at a fence, which a daemon does to itself.
    pub(super) gatherer: Name,
    /// Whether any daemon but the head passes entries on.
    pub(super) has_relays: bool,
    pub(super) mode: Mode,
    tree: Tree,
    aborter: Option<Name>,
    /// The departures in the head's order. A daemon that left and was then lost is here twice.
    pub(super) departures: Vec<Departure>,
    is_lost: HashMap<Name, bool>,
}

impl View {
    pub(super) fn new(own: Name, roster: Arc<Roster>, mode: Mode) -> Self {
        let mut view = Self {
            own,
            head: roster.daemon(DaemonIndex::HEAD),
            parent: None,
            gatherer: own,
            has_relays: false,
            mode,
            tree: Tree::new(mode, roster.node_count()),
            roster,
            aborter: None,
            departures: Vec::new(),
            is_lost: HashMap::new(),
        };
        view.has_relays = mode != Mode::Direct
            && view.nodes().skip(1).any(|node| {
                !view.roster.members(node).is_empty() || view.tree.children(node).next().is_some()
            });
        view.find_parent();
        view
    }

    pub(super) fn is_head(&self) -> bool {
        self.own == self.head
    }

    /// Returns the daemon on the node of `name`.
    pub(super) fn daemon_of(&self, name: Name) -> Option<Name> {
        self.roster.node_of(name).map(|node| self.roster.daemon(node))
    }

    pub(super) fn departure(&self, name: Name) -> Option<Departure> {
        self.is_lost.get(&name).map(|&is_lost| Departure { name, is_lost })
    }

    pub(super) fn is_lost(&self, name: Name) -> bool {
        self.is_lost.get(&name) == Some(&true)
    }

    /// Returns whether `departure` tells anything new. Only a daemon, which relays after it has
    /// left, can depart twice.
    pub(super) fn is_news(&self, Departure { name, is_lost }: Departure) -> bool {
        self.is_lost.get(&name).is_none_or(|was_lost| is_lost && !was_lost && name.job.is_daemons())
    }

    /// Returns why no fence of `participants` can finish any more, going by the departures from
    /// `first` on.
    pub(super) fn obstacle(&self, participants: &Participants, first: usize) -> Option<GroupError> {
        let departure = self.departures[first..].iter().find(|one| participants.contains(one.name));
        departure.map(|one| one.error()).or(self.aborter.map(|name| GroupError::Aborted { name }))
    }

    /// Records a departure. A lost daemon takes its members with it.
    pub(super) fn depart(&mut self, Departure { name, is_lost }: Departure) {
        let roster = self.roster.clone();
        let members = match name.daemon() {
            Some(node) if is_lost => roster.members(node),
            _ => &[],
        };
        for &name in core::iter::once(&name).chain(members) {
            if self.is_news(Departure { name, is_lost }) {
                self.is_lost.insert(name, is_lost);
                self.departures.push(Departure { name, is_lost });
            }
        }
        self.find_parent();
    }

    /// Records that `name` has begun an abort. The tree becomes direct, so that no relay can hold
    /// it up.
    pub(super) fn abort(&mut self, name: Name) {
        self.aborter.get_or_insert(name);
        (self.mode, self.has_relays) = (Mode::Direct, false);
        self.tree = Tree::new(self.mode, self.roster.node_count());
        self.find_parent();
    }

    /// Returns the processes that this one sends entries to, in ascending order, which has daemons
    /// first.
    pub(super) fn children(&self) -> Vec<Name> {
        let Some(own) = self.own.daemon() else { return Vec::new() };
        let mut children = Vec::new();
        let mut nodes = Vec::from_iter(self.tree.children(own));
        while let Some(node) = nodes.pop() {
            match self.roster.daemon(node) {
                lost if self.is_lost(lost) => nodes.extend(self.tree.children(node)),
                daemon => children.push(daemon),
            }
        }
        let served = match self.mode {
            Mode::Direct if self.is_head() => 0..self.roster.node_count(),
            Mode::Direct => 0..0,
            _ => own.0..own.0 + 1,
        };
        let members = served.flat_map(|node| self.roster.members(DaemonIndex(node)));
        children.extend(members.filter(|&member| !self.is_lost.contains_key(member)));
        children.sort_unstable();
        children
    }

    /// Returns whether `child`, or a process below it, is one of `participants`.
    pub(super) fn leads_to(&self, child: Name, participants: &Participants) -> bool {
        let node = match child.daemon() {
            Some(node) if self.mode != Mode::Direct => node,
            _ => return participants.contains(child),
        };
        let mut nodes = alloc::vec![node];
        while let Some(node) = nodes.pop() {
            if self.roster.processes(node).any(|name| participants.contains(name)) {
                return true;
            }
            nodes.extend(self.tree.children(node));
        }
        false
    }

    /// Returns the child whose subtree holds `name`.
    pub(super) fn child_toward(&self, name: Name) -> Option<Name> {
        let mut path = core::iter::successors(Some(name), |&name| self.parent_of(name));
        path.find(|&name| self.parent_of(name) == Some(self.own))
    }

    fn nodes(&self) -> impl Iterator<Item = DaemonIndex> + use<> {
        (0..self.roster.node_count()).map(DaemonIndex)
    }

    fn parent_of(&self, name: Name) -> Option<Name> {
        let node = self.roster.node_of(name)?;
        if name.job.is_daemons() {
            let mut above = self.tree.ancestors(node).map(|node| self.roster.daemon(node));
            return above.find(|&daemon| !self.is_lost(daemon));
        }
        Some(if self.mode == Mode::Direct { self.head } else { self.roster.daemon(node) })
    }

    fn find_parent(&mut self) {
        self.parent = self.parent_of(self.own);
        self.gatherer = match self.parent {
            Some(parent) if !self.own.job.is_daemons() => parent,
            _ => self.own,
        };
    }
}
