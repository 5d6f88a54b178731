//! Where a drawing's boxes and lines lie: a layout, turned the way in which it is narrower.

use std::collections::HashSet;

use handoff_graph::{Outline, OutlineNode};
use unicode_width::UnicodeWidthStr;

use super::layout::{Layout, Point};
use crate::words::brief;

pub(super) const NODE_HEIGHT: f64 = 36.0;
/// What the line with a composite's kind adds.
const KIND_HEIGHT: f64 = 12.0;
const MARGIN: f64 = 34.0;
const RANK_GAP: f64 = 56.0;
const NODE_GAP: f64 = 18.0;
/// Between a label and a box, for the head of an arrow.
const LABEL_MARGIN: f64 = 16.0;
const CHARACTER_WIDTH: f64 = 7.9;
const MAX_CHARACTERS: usize = 30;
/// A drawing wider than this runs from top to bottom instead, if that is narrower.
const COMFORTABLE_WIDTH: f64 = 640.0;

#[derive(Clone, Copy)]
pub(super) struct Rectangle {
    pub centre: Point,
    pub size: Point,
}

impl Rectangle {
    pub(super) fn top_left(&self) -> Point {
        (
            self.centre.0 - self.size.0 / 2.0,
            self.centre.1 - self.size.1 / 2.0,
        )
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        2.0 * (self.centre.0 - other.centre.0).abs() < self.size.0 + other.size.0
            && 2.0 * (self.centre.1 - other.centre.1).abs() < self.size.1 + other.size.1
    }
}

/// A cubic Bézier curve: its start, its two handles and its end.
pub(super) type Curve = [Point; 4];

pub(super) struct Plan {
    pub size: Point,
    pub nodes: Vec<Rectangle>,
    /// For each edge, its curves. Straight lines join them to each other and to its ends.
    pub edges: Vec<Line>,
}

pub(super) struct Line {
    pub start: Point,
    pub curves: Vec<Curve>,
    pub end: Point,
    pub label_place: Option<LabelPlace>,
}

/// On the straight stretch that is kept for an edge's label.
pub(super) struct LabelPlace {
    pub anchor: Point,
    /// The direction in which the label lies wholly beside the anchor. With none, it lies on it.
    pub side: Point,
}

#[derive(Clone, Copy)]
enum End {
    Source,
    Target,
}

#[derive(Clone, Copy)]
enum Direction {
    Across,
    Down,
}

impl Direction {
    /// From along and across the ranks to x and y, or back.
    fn turn(self, (first, second): Point) -> Point {
        match self {
            Self::Across => (first, second),
            Self::Down => (second, first),
        }
    }
}

pub(super) fn name_of(node: &OutlineNode) -> String {
    brief(&node.name, MAX_CHARACTERS)
}

fn size_of(node: &OutlineNode) -> Point {
    let kind = node.kind.as_deref().unwrap_or_default();
    let characters = name_of(node).width().max(kind.len()).max(4);
    let height = match node.kind {
        Some(_) => NODE_HEIGHT + KIND_HEIGHT,
        None => NODE_HEIGHT,
    };
    (characters as f64 * CHARACTER_WIDTH + 28.0, height)
}

impl Plan {
    /// It leaves room between the ranks for labels of this size.
    pub(super) fn of(outline: &Outline, label: Point) -> Self {
        let across = Self::running(Direction::Across, outline, label);
        if across.size.0 - 2.0 * MARGIN <= COMFORTABLE_WIDTH + 3.0 * label.0 {
            return across;
        }
        let down = Self::running(Direction::Down, outline, label);
        if down.size.0 < across.size.0 {
            down
        } else {
            across
        }
    }

    fn running(direction: Direction, outline: &Outline, label: Point) -> Self {
        let sizes: Vec<Point> = outline.nodes.iter().map(size_of).collect();
        // An edge and its reverse have their labels side by side.
        let ends: HashSet<_> = outline
            .edges
            .iter()
            .map(|&(from, to, _)| (from, to))
            .collect();
        let labels_abreast = if ends.iter().any(|&(from, to)| ends.contains(&(to, from))) {
            2.0
        } else {
            1.0
        };
        let least_breadth = labels_abreast * direction.turn(label).1;
        let turned: Vec<Point> = sizes.iter().map(|&size| direction.turn(size)).collect();
        let narrowest = turned
            .iter()
            .map(|size| size.1)
            .fold(least_breadth, f64::min);
        let overhang = least_breadth - narrowest;
        let side = MARGIN + overhang / 2.0;

        let room = match direction.turn(label).0 {
            0.0 => 0.0,
            length => length + 2.0 * LABEL_MARGIN,
        };
        let layout = Layout::of(outline, &turned, (RANK_GAP + room, NODE_GAP + overhang));

        let place = |(along, across): Point| direction.turn((along + MARGIN, across + side));

        let boxes = layout.centres.iter().zip(sizes);
        let nodes: Vec<Rectangle> = boxes
            .map(|(&centre, size)| Rectangle {
                centre: place(centre),
                size,
            })
            .collect();
        let crowds = Crowds::of(outline, &layout);
        let routes = outline.edges.iter().zip(&layout.routes);
        let edges = routes.map(|(&(from, to, _), route)| {
            let (end, node) = crowds.emptier_end(from, to);
            let mut route = route.clone();
            let label_place = straighten(&mut route, end, room).map(|(along, across)| {
                // Beside another edge at the same box, it keeps to its own side of the box's middle.
                let middle = layout.centres[node].1;
                let side = match across - middle {
                    -1.0..1.0 => 0.0,
                    off => off.signum(),
                };
                LabelPlace {
                    anchor: place((along, middle)),
                    side: direction.turn((0.0, side)),
                }
            });
            let line = Line::along(&route, place).unwrap_or_else(|| Line::back_to(&nodes[from]));
            Line {
                label_place,
                ..line
            }
        });
        Self {
            size: place((layout.size.0 + MARGIN, layout.size.1 + side)),
            edges: edges.collect(),
            nodes,
        }
    }
}

/// How many edges meet each node on its earlier side, and on its later.
struct Crowds<'a> {
    layout: &'a Layout,
    counts: Vec<[usize; 2]>,
}

impl<'a> Crowds<'a> {
    fn of(outline: &Outline, layout: &'a Layout) -> Self {
        let mut crowds = Self {
            layout,
            counts: vec![[0; 2]; outline.nodes.len()],
        };
        for &(from, to, _) in &outline.edges {
            for (node, other) in [(from, to), (to, from)] {
                let side = crowds.side(node, other);
                crowds.counts[node][side] += 1;
            }
        }
        crowds
    }

    fn side(&self, node: usize, facing: usize) -> usize {
        usize::from(self.layout.centres[facing].0 > self.layout.centres[node].0)
    }

    /// Where edges fan out or in, they lie furthest apart at the other end. It gives the node there too.
    fn emptier_end(&self, from: usize, to: usize) -> (End, usize) {
        // Of equals it takes the later node, so that an edge and its reverse agree.
        let crowd = |node: usize, facing: usize| {
            let side = self.side(node, facing);
            (self.counts[node][side], side)
        };
        if crowd(to, from) <= crowd(from, to) {
            (End::Target, to)
        } else {
            (End::Source, from)
        }
    }
}

/// Keeps a route straight for so long at one end, and gives the middle of that stretch.
fn straighten(route: &mut [Point], end: End, length: f64) -> Option<Point> {
    let (bend, before) = match (end, route) {
        _ if length == 0.0 => return None,
        (End::Source, [_, bend, before, _, ..]) | (End::Target, [.., _, before, bend, _]) => {
            (bend, before)
        }
        _ => return None,
    };
    let step = length.copysign(before.0 - bend.0);
    bend.0 += step;
    Some((bend.0 - step / 2.0, bend.1))
}

impl Line {
    /// Nothing for the empty route of a loop.
    fn along(route: &[Point], place: impl Fn(Point) -> Point) -> Option<Self> {
        let [start, bends @ .., end] = route else {
            return None;
        };
        let curves = bends.as_chunks().0.iter().map(|&[from, to]: &[Point; 2]| {
            let half = f64::midpoint(from.0, to.0);
            [from, (half, from.1), (half, to.1), to].map(&place)
        });
        Some(Self {
            start: place(*start),
            curves: curves.collect(),
            end: place(*end),
            label_place: None,
        })
    }

    /// A loop over a node's upper right corner.
    fn back_to(node: &Rectangle) -> Self {
        let (left, top) = node.top_left();
        let x = left + node.size.0 - 16.0;
        let curve = [
            (x, top),
            (x, top - 26.0),
            (x + 40.0, top + 4.0),
            (x + 16.0, top + 12.0),
        ];
        Self {
            start: curve[0],
            curves: vec![curve],
            end: curve[3],
            label_place: None,
        }
    }

    /// As the `d` of a path.
    pub(super) fn path(&self) -> String {
        let at = |(x, y): Point| format!("{x:.1} {y:.1}");
        let mut path = format!("M{}", at(self.start));
        let mut pen = self.start;
        for &[start, first, second, end] in &self.curves {
            if start != pen {
                path += &format!("L{}", at(start));
            }
            path += &format!("C{} {} {}", at(first), at(second), at(end));
            pen = end;
        }
        if self.end != pen {
            path += &format!("L{}", at(self.end));
        }
        path
    }
}
