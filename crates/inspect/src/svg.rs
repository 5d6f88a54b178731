//! A topology as SVG, in light and dark, with a run's path lit or edges weighted by traffic.

use std::collections::HashMap;
use std::fmt::Write;

use handoff_graph::{EdgeKind, Outline};
use handoff_runtime::Topology;
use handoff_runtime::internal::inspect::outline_of;
use handoff_runtime::timeline::Timeline;
use handoff_store::Costs;
use unicode_width::UnicodeWidthStr;

use crate::layout::{Layout, Point};
use crate::words::brief;

const MARGIN: f64 = 34.0;
const HEIGHT: f64 = 36.0;
const CHARACTER: f64 = 7.9;
const MAX_CHARACTERS: usize = 30;
/// A drawing wider than this runs from top to bottom instead, if that is narrower.
const COMFORTABLE_WIDTH: f64 = 640.0;
const STYLE: &str = include_str!("svg.css");

/// What is drawn over the topology, by the positions of nodes.
#[derive(Default)]
struct Marks {
    /// The visits of each node, from 1.
    visits: HashMap<usize, Vec<usize>>,
    /// How often each edge was taken.
    uses: HashMap<(usize, usize), u64>,
    is_traffic: bool,
}

fn positions(outline: &Outline) -> HashMap<&str, usize> {
    outline
        .nodes
        .iter()
        .enumerate()
        .map(|(at, node)| (&*node.name, at))
        .collect()
}

/// A drawing that needs no other program. With `traffic`, each edge is as thick as it was used, and says how often.
pub fn topology_svg(topology: &Topology, traffic: Option<&Costs>) -> String {
    let outline = outline_of(topology);
    let at = positions(&outline);
    let edges = traffic.into_iter().flat_map(Costs::edges);
    let uses = edges
        .filter_map(|edge| Some(((*at.get(edge.from())?, *at.get(edge.to())?), edge.uses())))
        .collect();
    draw(
        &outline,
        &Marks {
            uses,
            is_traffic: traffic.is_some(),
            ..Marks::default()
        },
    )
}

/// The run's topology, with the nodes that had control numbered, and the edges that were taken lit.
pub(crate) fn path_svg(timeline: &Timeline) -> String {
    let (at, mut marks, mut around) = (positions(&timeline.outline), Marks::default(), Vec::new());
    for (number, visit) in (1..).zip(&timeline.visits) {
        let Some(&node) = at.get(&*visit.agent) else {
            continue;
        };
        around.truncate(visit.level);
        let source = visit
            .handoff
            .as_ref()
            .map_or(around.last(), |handoff| at.get(handoff.from()));
        marks.uses.extend(source.map(|&source| ((source, node), 1)));
        marks.visits.entry(node).or_default().push(number);
        around.push(node);
    }
    draw(&timeline.outline, &marks)
}

fn escaped(text: &str) -> String {
    let code = |c: char| match c {
        '<' | '>' | '&' | '"' | '\'' => format!("&#{};", u32::from(c)),
        '\u{fffe}' | '\u{ffff}' => " ".into(),
        _ => c.to_string(),
    };
    text.chars().map(code).collect()
}

fn draw(outline: &Outline, marks: &Marks) -> String {
    let labels: Vec<String> = outline
        .nodes
        .iter()
        .map(|node| brief(&node.name, MAX_CHARACTERS))
        .collect();
    let size = |(label, node): (&String, &handoff_graph::OutlineNode)| {
        let kind = node.kind.as_deref().unwrap_or_default();
        (
            label.width().max(kind.len()).max(4) as f64 * CHARACTER + 28.0,
            if kind.is_empty() {
                HEIGHT
            } else {
                HEIGHT + 12.0
            },
        )
    };
    let sizes: Vec<Point> = labels.iter().zip(&outline.nodes).map(size).collect();
    let across = Layout::of(outline, &sizes);
    let down = Some(across.size.0)
        .filter(|&width| width > COMFORTABLE_WIDTH)
        .map(|_| {
            Layout::of(
                outline,
                &Vec::from_iter(sizes.iter().map(|&(width, height)| (height, width))),
            )
        })
        .filter(|down| down.size.1 < across.size.0);
    let is_down = down.is_some();
    let layout = down.unwrap_or(across);
    let place = |(along, across): Point| {
        if is_down {
            (across + MARGIN, along + MARGIN)
        } else {
            (along + MARGIN, across + MARGIN)
        }
    };
    let (width, height) = place((layout.size.0 + MARGIN, layout.size.1 + MARGIN));
    let dimmed = if marks.visits.is_empty() {
        ""
    } else {
        " of-run"
    };
    let mut out = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"topology{dimmed}\" role=\"img\" aria-label=\"The topology\" \
         width=\"{width:.0}\" height=\"{height:.0}\" viewBox=\"0 0 {width:.0} {height:.0}\">\n<style>{STYLE}</style>\n\
         <rect class=\"ground\" width=\"100%\" height=\"100%\"/>\n"
    );
    for class in ["plain", "lit"] {
        let _ = writeln!(
            out,
            "<marker id=\"{class}-arrow\" viewBox=\"0 0 10 10\" refX=\"9\" refY=\"5\" markerWidth=\"10\" markerHeight=\"10\" \
             markerUnits=\"userSpaceOnUse\" orient=\"auto-start-reverse\"><path d=\"M0 1L10 5L0 9z\"/></marker>"
        );
    }
    let (busiest, mut on_top) = (
        marks.uses.values().copied().max().unwrap_or(1) as f64,
        String::new(),
    );
    for (&(from, to, kind), route) in outline.edges.iter().zip(&layout.routes) {
        let (path, middle) = curve(route, place).unwrap_or_else(|| {
            let (x, y) = place(layout.centres[from]);
            let (x, y) = (x + sizes[from].0 / 2.0 - 16.0, y - sizes[from].1 / 2.0);
            (
                format!("M{x:.1} {y:.1}c0 -26 40 4 16 12"),
                (x + 24.0, y - 14.0),
            )
        });
        let (class, word) = match kind {
            EdgeKind::Chosen => ("chosen", ""),
            EdgeKind::Fixed => ("fixed", "then"),
            EdgeKind::Delegate => ("delegate", "returns"),
            EdgeKind::Contains => ("contains", ""),
        };
        let uses = marks.uses.get(&(from, to));
        let counted = uses.filter(|_| marks.is_traffic);
        let weight = counted.map(|&uses| {
            format!(
                " style=\"stroke-width:{:.1}\"",
                1.5 + 4.5 * uses as f64 / busiest
            )
        });
        let (lit, layer) = if uses.is_some() {
            (" lit", &mut on_top)
        } else {
            ("", &mut out)
        };
        let _ = writeln!(
            layer,
            "<path class=\"edge {class}{lit}\" d=\"{path}\"{}/>",
            weight.unwrap_or_default()
        );
        let word = counted.map_or(word.into(), ToString::to_string);
        if !word.is_empty() {
            let _ = writeln!(
                on_top,
                "<text class=\"word\" x=\"{:.1}\" y=\"{:.1}\">{word}</text>",
                middle.0, middle.1
            );
        }
    }
    out += &on_top;
    for (at, node) in outline.nodes.iter().enumerate() {
        let ((x, y), (width, height), visits) =
            (place(layout.centres[at]), sizes[at], marks.visits.get(&at));
        let classes = [
            (at == outline.entry, " entry"),
            (node.kind.is_some(), " composite"),
            (visits.is_some(), " lit"),
        ];
        let classes: String = classes
            .into_iter()
            .filter_map(|(holds, class)| holds.then_some(class))
            .collect();
        let (left, top, title) = (
            x - width / 2.0,
            y - height / 2.0,
            brief(&format!("{}: {}", node.name, node.description), 500),
        );
        let mut shapes = format!(
            "<title>{}</title><rect x=\"{left:.1}\" y=\"{top:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" rx=\"8\"/>\
             <text x=\"{x:.1}\" y=\"{:.1}\">{}</text>",
            escaped(title.trim_end_matches(':')),
            top + HEIGHT / 2.0 - if node.kind.is_some() { 2.0 } else { 0.0 },
            escaped(&labels[at]),
        );
        if let Some(kind) = &node.kind {
            let _ = write!(
                shapes,
                "<text class=\"kind\" x=\"{x:.1}\" y=\"{:.1}\">{}</text>",
                top + 34.0,
                escaped(kind)
            );
        }
        if let Some(visits) = visits {
            let shown: Vec<String> = visits.iter().take(3).map(ToString::to_string).collect();
            let numbers = shown.join(",") + if visits.len() > 3 { "…" } else { "" };
            let width = numbers.chars().count() as f64 * 6.7 + 11.0;
            shapes = format!(
                "<a href=\"#visit-{}\">{shapes}<rect class=\"badge\" x=\"{:.1}\" y=\"{:.1}\" width=\"{width:.1}\" height=\"18\" rx=\"9\"/>\
                 <text class=\"number\" x=\"{:.1}\" y=\"{:.1}\">{numbers}</text></a>",
                visits[0],
                left - 7.0,
                top - 10.0,
                left - 7.0 + width / 2.0,
                top - 1.0,
            );
        }
        let _ = writeln!(out, "<g class=\"node{classes}\">{shapes}</g>");
    }
    out + "</svg>"
}

/// A route's path, and a point near its middle. A loop has no route.
fn curve(route: &[Point], place: impl Fn(Point) -> Point) -> Option<(String, Point)> {
    let at = |point: Point| {
        let (x, y) = place(point);
        format!("{x:.1} {y:.1}")
    };
    let mut path = format!("M{}", at(*route.first()?));
    for (stretch, pair) in route
        .windows(2)
        .enumerate()
        .filter(|(_, pair)| pair[0] != pair[1])
    {
        let half = f64::midpoint(pair[0].0, pair[1].0);
        path += &match stretch % 2 {
            0 => format!("L{}", at(pair[1])),
            _ => format!(
                "C{} {} {}",
                at((half, pair[0].1)),
                at((half, pair[1].1)),
                at(pair[1])
            ),
        };
    }
    let (before, after) = (route[route.len() / 2 - 1], route[route.len() / 2]);
    Some((
        path,
        place((
            f64::midpoint(before.0, after.0),
            f64::midpoint(before.1, after.1),
        )),
    ))
}
