//! Finding each edge's label a place on its line where it covers no other.

use super::layout::Point;
use super::plan::{Curve, LabelPlace, Line, Rectangle};

pub(super) const LINE_HEIGHT: f64 = 13.0;
const CHARACTER_WIDTH: f64 = 6.7;
/// How far along a curve a label may stand, best first.
const STATIONS: [f64; 7] = [0.5, 0.62, 0.38, 0.74, 0.26, 0.84, 0.16];
/// In a huge drawing, later labels take their first choice whatever they cover, so that it is still made in a moment.
const MAX_OBSTACLES: usize = 2000;

pub(super) fn size_of(lines: &[&str]) -> Point {
    let longest = lines.iter().map(|line| line.chars().count()).max();
    (
        longest.unwrap_or(0) as f64 * CHARACTER_WIDTH,
        lines.len() as f64 * LINE_HEIGHT,
    )
}

/// With the frame that an edge's figures have.
pub(super) fn framed_size_of(lines: &[&str]) -> Point {
    let (width, height) = size_of(lines);
    (width + 12.0, height + 6.0)
}

fn point_on([start, first, second, end]: Curve, share: f64) -> Point {
    let between = |a: Point, b: Point| (a.0 + (b.0 - a.0) * share, a.1 + (b.1 - a.1) * share);
    let middle = between(first, second);
    between(
        between(between(start, first), middle),
        between(middle, between(second, end)),
    )
}

/// What has been drawn so far.
pub(super) struct Obstacles(pub Vec<Rectangle>);

impl Obstacles {
    /// Takes a free place for a label. Nothing if there is none.
    pub(super) fn place(&mut self, line: &Line, size: Point) -> Option<Rectangle> {
        let (earlier, later) = line.curves.split_at(line.curves.len() / 2);
        let curves = later.iter().chain(earlier);
        let on_curves = curves.flat_map(|&curve| STATIONS.map(|share| point_on(curve, share)));
        let kept = line.label_place.iter().map(|LabelPlace { anchor, side }| {
            (
                anchor.0 + side.0 * (size.0 / 2.0 + 1.0),
                anchor.1 + side.1 * (size.1 / 2.0 + 1.0),
            )
        });
        let centres = kept.chain(on_curves);
        let mut places = centres.map(|centre| Rectangle { centre, size });
        if self.0.len() > MAX_OBSTACLES {
            return places.next();
        }

        let free = places.find(|place| !self.0.iter().any(|taken| taken.overlaps(place)))?;
        self.0.push(free);
        Some(free)
    }
}
