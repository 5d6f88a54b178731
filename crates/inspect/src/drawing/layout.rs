//! A layered layout. Nodes stand in ranks along one axis, and an edge that skips ranks gets a waypoint in each.

use handoff_graph::Outline;

const SWEEPS: usize = 4;
/// Past this many, edges go straight, so that a huge graph is still drawn in a moment.
const MAX_WAYPOINTS: usize = 20_000;

/// Along the ranks, and across them.
pub(crate) type Point = (f64, f64);

pub(crate) struct Layout {
    /// Each node's centre.
    pub centres: Vec<Point>,
    /// Each edge from its source to its target, as ends of stretches that curve and run straight by turns. A loop has none.
    pub routes: Vec<Vec<Point>>,
    pub size: Point,
}

/// A node, or a waypoint.
#[derive(Clone, Default)]
struct Slot {
    rank: usize,
    size: Point,
    across: f64,
    /// Its neighbours in the rank before, and in the next.
    sides: [Vec<usize>; 2],
}

/// The longest way to each node, leaving out the edges that close a cycle.
fn ranks(outline: &Outline) -> Vec<usize> {
    let count = outline.nodes.len();
    let mut targets = vec![Vec::new(); count];
    outline
        .edges
        .iter()
        .for_each(|&(from, to, _)| targets[from].push(to));
    // Breadth first, so that a hub stays ahead of spokes that also lead to each other.
    let (mut order, mut place) = (Vec::new(), vec![None; count]);
    for root in std::iter::once(outline.entry).chain(0..count) {
        let mut next = order.len();
        let mut found = vec![root];
        loop {
            for node in found {
                if place[node].is_none() {
                    place[node] = Some(order.len());
                    order.push(node);
                }
            }
            let Some(&node) = order.get(next) else { break };
            (found, next) = (targets[node].clone(), next + 1);
        }
    }
    // Kahn's order, which takes the earliest found wherever a cycle leaves no node free.
    let (mut waiting, mut ranks, mut is_placed) =
        (vec![0_usize; count], vec![0; count], vec![false; count]);
    outline
        .edges
        .iter()
        .filter(|(from, to, _)| from != to)
        .for_each(|&(_, to, _)| waiting[to] += 1);
    for earliest in order {
        let mut free = vec![earliest];
        while let Some(node) = free.pop() {
            if std::mem::replace(&mut is_placed[node], true) {
                continue;
            }
            for &to in targets[node].iter().filter(|&&to| !is_placed[to]) {
                (ranks[to], waiting[to]) = (ranks[to].max(ranks[node] + 1), waiting[to] - 1);
                free.extend((waiting[to] == 0).then_some(to));
            }
        }
    }
    ranks
}

/// Sorts a rank by where its neighbours on one side stand, and sets it as near to them as its width allows.
fn align(slots: &mut [Slot], rank: &mut [usize], side: usize, gap: f64) {
    let wanted = |slot: &Slot| match &slot.sides[side][..] {
        [] => slot.across,
        others => {
            others.iter().map(|&other| slots[other].across).sum::<f64>() / others.len() as f64
        }
    };
    let mut wishes: Vec<(f64, usize)> = rank
        .iter()
        .map(|&slot| (wanted(&slots[slot]), slot))
        .collect();
    wishes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut edge, mut pushed) = (f64::NEG_INFINITY, 0.0);
    for (position, &(wish, slot)) in wishes.iter().enumerate() {
        let half = (slots[slot].size.1 + gap) / 2.0;
        slots[slot].across = wish.max(edge + half);
        (edge, pushed, rank[position]) = (
            slots[slot].across + half,
            pushed + slots[slot].across - wish,
            slot,
        );
    }
    rank.iter()
        .for_each(|&slot| slots[slot].across -= pushed / rank.len() as f64);
}

impl Layout {
    /// `sizes` are the nodes' own, along and across, and so are the gaps between them.
    pub(crate) fn of(outline: &Outline, sizes: &[Point], (rank_gap, node_gap): Point) -> Self {
        let slot = |(rank, &size)| Slot {
            rank,
            size,
            ..Slot::default()
        };
        let mut slots: Vec<Slot> = ranks(outline).into_iter().zip(sizes).map(slot).collect();
        let mut chains = Vec::new();
        for &(from, to, _) in &outline.edges {
            let (first, last) = if slots[from].rank <= slots[to].rank {
                (from, to)
            } else {
                (to, from)
            };
            let mut chain = vec![first];
            for rank in (slots[first].rank + 1..slots[last].rank)
                .take(MAX_WAYPOINTS.saturating_sub(slots.len()))
            {
                chain.push(slots.len());
                slots.push(Slot {
                    rank,
                    ..Slot::default()
                });
            }
            chain.push(last);
            for pair in chain.windows(2).filter(|_| first != last) {
                slots[pair[0]].sides[1].push(pair[1]);
                slots[pair[1]].sides[0].push(pair[0]);
            }
            chains.push(chain);
        }
        let mut ranks = vec![Vec::new(); slots.iter().map(|slot| slot.rank + 1).max().unwrap_or(0)];
        slots
            .iter()
            .enumerate()
            .for_each(|(at, slot)| ranks[slot.rank].push(at));
        for _ in 0..SWEEPS {
            ranks
                .iter_mut()
                .for_each(|rank| align(&mut slots, rank, 0, node_gap));
            ranks
                .iter_mut()
                .rev()
                .for_each(|rank| align(&mut slots, rank, 1, node_gap));
        }
        ranks
            .iter_mut()
            .for_each(|rank| align(&mut slots, rank, 0, node_gap));
        // The fullest rank has least room to move, so those before it go to where their targets are.
        let fullest = (0..ranks.len()).rev().max_by_key(|&at| ranks[at].len());
        for rank in ranks[..fullest.unwrap_or(0)].iter_mut().rev() {
            align(&mut slots, rank, 1, node_gap);
        }

        let near = slots
            .iter()
            .map(|slot| slot.across - slot.size.1 / 2.0)
            .fold(f64::INFINITY, f64::min);
        slots.iter_mut().for_each(|slot| slot.across -= near);
        let (mut bands, mut along) = (Vec::new(), 0.0);
        for (at, rank) in ranks.iter().enumerate() {
            let depth = rank
                .iter()
                .map(|&slot| slots[slot].size.0)
                .fold(0.0, f64::max);
            let crowd = ranks[at..].iter().take(2).map(Vec::len).max().unwrap_or(0);
            bands.push((along, along + depth));
            along += depth + rank_gap + (crowd as f64 * 4.0).min(120.0);
        }
        let centre = |slot: &Slot| {
            (
                f64::midpoint(bands[slot.rank].0, bands[slot.rank].1),
                slot.across,
            )
        };
        let routes = routes(outline, &slots, &chains, &bands);
        let across = slots
            .iter()
            .map(|slot| slot.across + slot.size.1 / 2.0)
            .fold(0.0, f64::max);
        let size = (bands.last().map_or(0.0, |band| band.1), across);
        Self {
            centres: slots[..sizes.len()].iter().map(centre).collect(),
            routes,
            size,
        }
    }
}

fn routes(
    outline: &Outline,
    slots: &[Slot],
    chains: &[Vec<usize>],
    bands: &[(f64, f64)],
) -> Vec<Vec<Point>> {
    // The edges on one side of a node are spread over it, in the order of where they go.
    let (mut sides, mut ports) = (
        vec![[Vec::new(), Vec::new()]; outline.nodes.len()],
        vec![[0.0; 2]; chains.len()],
    );
    for (edge, chain) in chains
        .iter()
        .enumerate()
        .filter(|(_, chain)| chain.first() != chain.last())
    {
        sides[chain[0]][0].push((slots[chain[1]].across, edge));
        sides[chain[chain.len() - 1]][1].push((slots[chain[chain.len() - 2]].across, edge));
    }
    for (node, sides) in sides.iter_mut().enumerate() {
        for (end, edges) in sides.iter_mut().enumerate() {
            edges.sort_by(|a, b| a.0.total_cmp(&b.0));
            let step = (slots[node].size.1 * 0.8 / edges.len() as f64).min(14.0);
            for (at, (_, edge)) in edges.iter().enumerate() {
                ports[*edge][end] =
                    slots[node].across + step * (at as f64 - (edges.len() - 1) as f64 / 2.0);
            }
        }
    }
    let side = |slot: &Slot, sign: f64| {
        f64::midpoint(bands[slot.rank].0, bands[slot.rank].1) + sign * slot.size.0 / 2.0
    };
    let route = |chain: &[usize], [start, end]: [f64; 2], from: usize, to: usize| {
        let (first, last) = (&slots[chain[0]], &slots[chain[chain.len() - 1]]);
        let mut points = vec![(side(first, 1.0), start), (bands[first.rank].1, start)];
        for slot in chain[1..chain.len() - 1].iter().map(|&slot| &slots[slot]) {
            points.extend([
                (bands[slot.rank].0, slot.across),
                (bands[slot.rank].1, slot.across),
            ]);
        }
        points.extend([(bands[last.rank].0, end), (side(last, -1.0), end)]);
        if chain[0] != from {
            points.reverse();
        }
        points.retain(|_| from != to);
        points
    };
    chains
        .iter()
        .zip(ports)
        .zip(&outline.edges)
        .map(|((chain, ends), &(from, to, _))| route(chain, ends, from, to))
        .collect()
}
