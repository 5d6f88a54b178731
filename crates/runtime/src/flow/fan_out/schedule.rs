//! The order of a parallel's children, some of which wait for others.

use std::collections::BTreeSet;

use super::Child;

/// Which children may start.
pub(super) struct Schedule {
    pub ready: BTreeSet<usize>,
    /// For each child, how many of those that it needs are not done.
    unmet_needs: Vec<usize>,
    pub needed_by: Vec<Vec<usize>>,
}

impl Schedule {
    pub(super) fn of(children: &[Child<'_>]) -> Self {
        let mut schedule = Self {
            ready: BTreeSet::new(),
            unmet_needs: Vec::new(),
            needed_by: vec![Vec::new(); children.len()],
        };
        for (position, (_, member)) in children.iter().enumerate() {
            schedule.unmet_needs.push(member.needs.len());
            for &needed in &member.needs {
                schedule.needed_by[needed].push(position);
            }
            if member.needs.is_empty() {
                schedule.ready.insert(position);
            }
        }
        schedule
    }

    pub(super) fn done(&mut self, position: usize) {
        for &next in &self.needed_by[position] {
            self.unmet_needs[next] -= 1;
            if self.unmet_needs[next] == 0 {
                self.ready.insert(next);
            }
        }
    }
}

/// These children and all that they wait for, in declared order but for each coming after those that it waits for.
pub(super) fn after_their_needs(
    children: &[Child<'_>],
    positions: impl DoubleEndedIterator<Item = usize>,
) -> Vec<usize> {
    let mut order = Vec::new();
    let mut is_seen = vec![false; children.len()];
    let mut pending: Vec<(usize, bool)> =
        positions.rev().map(|position| (position, false)).collect();
    while let Some((position, has_its_needs)) = pending.pop() {
        if has_its_needs {
            order.push(position);
        } else if !std::mem::replace(&mut is_seen[position], true) {
            pending.push((position, true));
            pending.extend(
                children[position]
                    .1
                    .needs
                    .iter()
                    .rev()
                    .map(|&needed| (needed, false)),
            );
        }
    }
    order
}
