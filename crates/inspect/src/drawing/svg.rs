//! The markup of a drawing. It has no `style` attribute, which a strict page would refuse.

use std::cmp::Reverse;

use handoff_graph::{EdgeKind, Outline};

use super::labels::{self, LINE_HEIGHT, Obstacles};
use super::layout::Point;
use super::plan::{NODE_HEIGHT, Plan, Rectangle, name_of};
use super::{Marks, STYLE, Styled, Traffic};
use crate::words::brief;

const MAX_TITLE_CHARACTERS: usize = 500;
/// A badge has the numbers of so many visits.
const MAX_NUMBERS: usize = 3;

fn escaped(text: &str) -> String {
    let code = |c: char| match c {
        '<' | '>' | '&' | '"' | '\'' => format!("&#{};", u32::from(c)),
        '\u{fffe}' | '\u{ffff}' => " ".into(),
        _ => c.to_string(),
    };
    text.chars().map(code).collect()
}

impl Traffic {
    fn lines(&self) -> Vec<&str> {
        std::iter::once(&*self.label)
            .chain(self.warning.as_deref())
            .collect()
    }
}

pub(super) fn draw(outline: &Outline, marks: &Marks, styled: Styled) -> String {
    let traffic = marks.edges.values().flatten();
    let label_sizes = traffic
        .clone()
        .map(|traffic| labels::framed_size_of(&traffic.lines()));
    let largest = |a: Point, b: Point| (a.0.max(b.0), a.1.max(b.1));
    let plan = Plan::of(outline, label_sizes.fold((0.0, 0.0), largest));
    let drawing = Drawing {
        outline,
        marks,
        busiest: traffic.map(|traffic| traffic.uses).max().unwrap_or(1),
        plan: &plan,
    };

    let (width, height) = plan.size;
    let dimmed = if marks.visits.is_empty() {
        ""
    } else {
        " of-run"
    };
    // The links inside an image could not be reached by a screen reader.
    let (role, style) = match styled {
        Styled::Itself => ("img", format!("<style>{STYLE}</style>\n")),
        Styled::ByPage => ("group", String::new()),
    };
    let mut out = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"topology{dimmed}\" role=\"{role}\" aria-label=\"The topology\" \
         width=\"{width:.0}\" height=\"{height:.0}\" viewBox=\"0 0 {width:.0} {height:.0}\">\n{style}\
         <rect class=\"ground\" width=\"100%\" height=\"100%\"/>\n"
    );
    let lit_size = if marks.visits.is_empty() { 16 } else { 10 };
    for (class, size) in [("plain", 10), ("lit", lit_size)] {
        out += &format!(
            "<marker id=\"{class}-arrow\" viewBox=\"0 0 10 10\" refX=\"8\" refY=\"5\" markerWidth=\"{size}\" markerHeight=\"{size}\" \
             markerUnits=\"userSpaceOnUse\" orient=\"auto-start-reverse\"><path d=\"M0 1L10 5L0 9z\"/></marker>\n"
        );
    }
    out += &drawing.edges();
    out.extend((0..outline.nodes.len()).map(|at| drawing.node(at)));
    out + "</svg>"
}

struct Drawing<'a> {
    outline: &'a Outline,
    marks: &'a Marks,
    plan: &'a Plan,
    busiest: u64,
}

impl Drawing<'_> {
    fn mark_of(&self, edge: usize) -> Option<&Option<Traffic>> {
        let (from, to, _) = self.outline.edges[edge];
        self.marks.edges.get(&(from, to))
    }

    fn traffic_of(&self, edge: usize) -> Option<&Traffic> {
        self.mark_of(edge)?.as_ref()
    }

    /// Lit lines lie over the others, and labels over all. The busiest edges have the first choice of a label's place.
    fn edges(&self) -> String {
        let mut order = Vec::from_iter(0..self.outline.edges.len());
        order.sort_by_key(|&edge| Reverse(self.traffic_of(edge).map(|traffic| traffic.uses)));

        let mut obstacles = Obstacles(self.plan.nodes.clone());
        let [mut plain, mut lit, mut words] = [const { String::new() }; 3];
        for edge in order {
            match self.mark_of(edge) {
                Some(_) => lit += &self.line(edge),
                None => plain += &self.line(edge),
            }
            words += &self.label(edge, &mut obstacles).unwrap_or_default();
        }
        plain + &lit + &words
    }

    fn line(&self, edge: usize) -> String {
        let (from, to, kind) = self.outline.edges[edge];
        let kind = match kind {
            EdgeKind::Chosen => "chosen",
            EdgeKind::Fixed => "fixed",
            EdgeKind::Delegate => "delegate",
            EdgeKind::Contains => "contains",
        };
        let path = self.plan.edges[edge].path();
        let Some(traffic) = self.traffic_of(edge) else {
            let lit = if self.mark_of(edge).is_some() {
                " lit"
            } else {
                ""
            };
            return format!("<path class=\"edge {kind}{lit}\" d=\"{path}\"/>\n");
        };

        let width = 1.5 + 4.5 * traffic.uses as f64 / self.busiest as f64;
        let line =
            format!("<path class=\"edge {kind} lit\" d=\"{path}\" stroke-width=\"{width:.1}\"/>");
        let Some(link) = &traffic.link else {
            return line + "\n";
        };
        let [from, to] = [from, to].map(|at| name_of(&self.outline.nodes[at]));
        format!(
            "<a class=\"traffic\" href=\"{}\"><title>{}</title><path class=\"reach\" d=\"{path}\"/>{line}</a>\n",
            escaped(link),
            escaped(&format!("{from} to {to}: {}", traffic.lines().join(", "))),
        )
    }

    fn label(&self, edge: usize, obstacles: &mut Obstacles) -> Option<String> {
        let line = &self.plan.edges[edge];
        let word = match (self.traffic_of(edge), self.outline.edges[edge].2) {
            (Some(traffic), _) => {
                let place = obstacles.place(line, labels::framed_size_of(&traffic.lines()))?;
                return Some(figures(traffic, &place));
            }
            (None, EdgeKind::Fixed) => "then",
            (None, EdgeKind::Delegate) => "returns",
            (None, EdgeKind::Chosen | EdgeKind::Contains) => return None,
        };
        let (x, y) = obstacles.place(line, labels::size_of(&[word]))?.centre;
        Some(format!(
            "<text class=\"word\" x=\"{x:.1}\" y=\"{y:.1}\">{word}</text>\n"
        ))
    }

    fn node(&self, at: usize) -> String {
        let node = &self.outline.nodes[at];
        let place = &self.plan.nodes[at];
        let top = place.top_left().1;
        let x = place.centre.0;

        let title = brief(
            &format!("{}: {}", node.name, node.description),
            MAX_TITLE_CHARACTERS,
        );
        let lift = if node.kind.is_some() { 2.0 } else { 0.0 };
        let mut shapes = format!(
            "<title>{}</title>{}<text x=\"{x:.1}\" y=\"{:.1}\">{}</text>",
            escaped(title.trim_end_matches(':')),
            frame(place),
            top + NODE_HEIGHT / 2.0 - lift,
            escaped(&name_of(node)),
        );
        if let Some(kind) = &node.kind {
            let y = top + NODE_HEIGHT - 2.0;
            shapes += &format!(
                "<text class=\"kind\" x=\"{x:.1}\" y=\"{y:.1}\">{}</text>",
                escaped(kind)
            );
        }
        let visits = self.marks.visits.get(&at);
        if let Some(visits) = visits {
            let link = escaped(&self.marks.visit_link);
            shapes = format!(
                "<a href=\"{link}{}\">{shapes}{}</a>",
                visits[0],
                badge(place, visits)
            );
        }

        let is_last = self.marks.last == Some(at);
        let classes = [
            (at == self.outline.entry, " entry"),
            (node.kind.is_some(), " composite"),
            (visits.is_some(), " lit"),
            (is_last, " last"),
            (is_last && self.marks.is_running, " at-work"),
        ];
        let classes = classes.into_iter().filter(|(holds, _)| *holds);
        let classes: String = classes.map(|(_, class)| class).collect();
        format!("<g class=\"node{classes}\">{shapes}</g>\n")
    }
}

fn frame(place: &Rectangle) -> String {
    let (left, top) = place.top_left();
    let (width, height) = place.size;
    format!(
        "<rect x=\"{left:.1}\" y=\"{top:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" rx=\"8\"/>"
    )
}

fn figures(traffic: &Traffic, place: &Rectangle) -> String {
    let lines = traffic.lines();
    let (x, middle) = place.centre;
    let mut y = middle - (lines.len() - 1) as f64 * LINE_HEIGHT / 2.0;
    let mut shapes = frame(place);
    for (line, class) in lines.iter().zip(["amount", "warning"]) {
        shapes += &format!(
            "<text class=\"{class}\" x=\"{x:.1}\" y=\"{y:.1}\">{}</text>",
            escaped(line)
        );
        y += LINE_HEIGHT;
    }
    match &traffic.link {
        // The keyboard comes to the same link on the line.
        Some(link) => format!(
            "<a class=\"figures\" href=\"{}\" tabindex=\"-1\">{shapes}</a>\n",
            escaped(link)
        ),
        None => format!("<g class=\"figures\">{shapes}</g>\n"),
    }
}

/// The numbers of a node's visits, over its upper left corner.
fn badge(node: &Rectangle, visits: &[usize]) -> String {
    let shown: Vec<String> = visits
        .iter()
        .take(MAX_NUMBERS)
        .map(ToString::to_string)
        .collect();
    let numbers = shown.join(",")
        + if visits.len() > MAX_NUMBERS {
            "…"
        } else {
            ""
        };
    let width = labels::size_of(&[&numbers]).0 + 11.0;
    let (left, top) = node.top_left();
    format!(
        "<rect class=\"badge\" x=\"{:.1}\" y=\"{:.1}\" width=\"{width:.1}\" height=\"18\" rx=\"9\"/>\
         <text class=\"number\" x=\"{:.1}\" y=\"{:.1}\">{numbers}</text>",
        left - 7.0,
        top - 10.0,
        left - 7.0 + width / 2.0,
        top - 1.0,
    )
}
