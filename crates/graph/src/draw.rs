//! Mermaid and DOT. Nodes are known by their position, so a name is only ever a label.

use std::fmt::Write;

use crate::graph::{EdgeKind, Graph, NodeId};

impl<N, E> Graph<N, E> {
    /// A Mermaid flowchart. `kind` gives the word for a composite, and nothing for an agent.
    pub fn mermaid(&self, kind: impl Fn(&N) -> Option<&'static str>) -> String {
        let mut out = String::from("flowchart LR\n");
        for (id, node) in self.nodes() {
            let name = escaped(&node.name, |c| format!("#{};", u32::from(c)));
            let _ = match kind(&node.data) {
                Some(kind) => writeln!(out, "    n{}[[\"{name} ({kind})\"]]", id.index()),
                None => writeln!(out, "    n{}(\"{name}\")", id.index()),
            };
        }
        for (from, to, kind, position) in self.lines() {
            let arrow = match kind {
                EdgeKind::Chosen => "-->".to_owned(),
                EdgeKind::Fixed => "==>|then|".to_owned(),
                EdgeKind::Delegate => "<-.->|returns|".to_owned(),
                EdgeKind::Contains => format!("-.-|{position}|"),
            };
            let _ = writeln!(out, "    n{} {arrow} n{}", from.index(), to.index());
        }
        let _ = writeln!(out, "    style n{} stroke-width:3px", self.entry.index());
        out
    }

    /// A Graphviz digraph. `kind` is as for [`Graph::mermaid`].
    pub fn dot(&self, kind: impl Fn(&N) -> Option<&'static str>) -> String {
        let mut out = String::from("digraph handoff {\n    rankdir=LR;\n");
        out.push_str("    node [shape=box, style=rounded, fontname=Helvetica];\n");
        out.push_str("    edge [fontname=Helvetica, fontsize=10];\n");
        for (id, node) in self.nodes() {
            // Graphviz resolves entities before it reads backslash escapes.
            let name = escaped(&node.name, |c| {
                if c == '\\' {
                    r"\\".into()
                } else {
                    format!("&#{};", u32::from(c))
                }
            });
            let entry = if id == self.entry {
                ", penwidth=2.5"
            } else {
                ""
            };
            let _ = match kind(&node.data) {
                Some(kind) => writeln!(
                    out,
                    "    n{} [label=\"{name}\\n({kind})\", peripheries=2{entry}];",
                    id.index()
                ),
                None => writeln!(out, "    n{} [label=\"{name}\"{entry}];", id.index()),
            };
        }
        for (from, to, kind, position) in self.lines() {
            let style = match kind {
                EdgeKind::Chosen => String::new(),
                EdgeKind::Fixed => " [label=then, style=bold]".to_owned(),
                EdgeKind::Delegate => " [label=returns, style=dashed, dir=both]".to_owned(),
                EdgeKind::Contains => format!(" [label={position}, style=dotted, arrowhead=none]"),
            };
            let _ = writeln!(out, "    n{} -> n{}{style};", from.index(), to.index());
        }
        out.push_str("}\n");
        out
    }

    /// Every edge, with a child's position among its siblings, from 1.
    fn lines(&self) -> impl Iterator<Item = (NodeId, NodeId, EdgeKind, usize)> {
        self.nodes().flat_map(|(id, _)| {
            self.edges_from(id).scan(0, |children, (_, edge)| {
                *children += usize::from(edge.kind == EdgeKind::Contains);
                Some((edge.from, edge.to, edge.kind, *children))
            })
        })
    }
}

/// `text` with every character that could be syntax replaced by its code.
fn escaped(text: &str, code: fn(char) -> String) -> String {
    let plain = |c: char| c.is_alphanumeric() || matches!(c, ' ' | '-' | '_');
    text.chars()
        .map(|c| {
            if plain(c) || !c.is_ascii() {
                c.to_string()
            } else {
                code(c)
            }
        })
        .collect()
}
