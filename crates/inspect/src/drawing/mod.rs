//! A topology as SVG, in light and dark, with a run's path lit or edges weighted by traffic.

mod labels;
mod layout;
mod plan;
mod svg;

use std::collections::HashMap;

use handoff_graph::Outline;
use handoff_runtime::internal::inspect::outline_of;
use handoff_runtime::timeline::Timeline;
use handoff_runtime::{RunStatus, Topology};
use handoff_store::Costs;

/// What a page must have in its style sheet.
pub(crate) const STYLE: &str = include_str!("svg.css");

/// What is drawn on an edge that runs have taken.
#[derive(Default)]
pub struct Traffic {
    /// How often it was taken, which decides its thickness.
    pub uses: u64,
    /// What stands beside it.
    pub label: String,
    /// A second line, in the colour of a warning.
    pub warning: Option<String>,
    /// Where a click on it leads.
    pub link: Option<String>,
}

/// What is drawn over the topology, by the positions of nodes.
#[derive(Default)]
struct Marks {
    /// The visits of each node, from 1.
    visits: HashMap<usize, Vec<usize>>,
    /// A visit's number completes this link to it.
    visit_link: String,
    /// The node of the latest visit, and whether that is still under way.
    last: Option<usize>,
    is_running: bool,
    /// The edges that are lit. Those of one run have no traffic.
    edges: HashMap<(usize, usize), Option<Traffic>>,
}

/// Where a drawing's style comes from.
#[derive(Clone, Copy)]
enum Styled {
    Itself,
    ByPage,
}

fn positions(outline: &Outline) -> HashMap<&str, usize> {
    let nodes = outline.nodes.iter().enumerate();
    nodes.map(|(at, node)| (&*node.name, at)).collect()
}

impl Marks {
    fn of_traffic<'a>(
        outline: &Outline,
        edges: impl Iterator<Item = (&'a str, &'a str, Traffic)>,
    ) -> Self {
        let at = positions(outline);
        let placed = edges.filter_map(|(from, to, traffic)| {
            Some(((*at.get(from)?, *at.get(to)?), Some(traffic)))
        });
        Self {
            edges: placed.collect(),
            ..Self::default()
        }
    }
}

/// A drawing that needs no other program. With `traffic`, each edge is as thick as it was used, and says how often.
pub fn topology_svg(topology: &Topology, traffic: Option<&Costs>) -> String {
    let outline = outline_of(topology);
    let edges = traffic.into_iter().flat_map(Costs::edges).map(|edge| {
        let traffic = Traffic {
            uses: edge.uses(),
            label: edge.uses().to_string(),
            ..Traffic::default()
        };
        (edge.from(), edge.to(), traffic)
    });
    svg::draw(
        &outline,
        &Marks::of_traffic(&outline, edges),
        Styled::Itself,
    )
}

/// For a page: a topology with the traffic from and to the agents of these names.
pub fn traffic_svg<'a>(
    outline: &Outline,
    edges: impl Iterator<Item = (&'a str, &'a str, Traffic)>,
) -> String {
    svg::draw(outline, &Marks::of_traffic(outline, edges), Styled::ByPage)
}

/// For a page: the run's topology, with the nodes that had control numbered, and the edges that were taken lit.
///
/// Each such node links to `visit_link`, followed by the number of its first visit.
pub fn path_svg(timeline: &Timeline, visit_link: &str) -> String {
    let at = positions(&timeline.outline);
    let mut marks = Marks {
        visit_link: visit_link.into(),
        ..Marks::default()
    };

    // The nodes of the visits that the next one may be inside, outermost first.
    let mut around = Vec::new();
    for (number, visit) in (1..).zip(&timeline.visits) {
        let Some(&node) = at.get(&*visit.agent) else {
            continue;
        };
        around.truncate(visit.level);
        let source = match &visit.handoff {
            Some(handoff) => at.get(handoff.from()),
            None => around.last(),
        };
        if let Some(&source) = source {
            marks.edges.insert((source, node), None);
        }
        marks.visits.entry(node).or_default().push(number);
        around.push(node);
    }
    marks.last = around.last().copied();
    marks.is_running = timeline.summary.status() == RunStatus::Running;
    svg::draw(&timeline.outline, &marks, Styled::ByPage)
}
