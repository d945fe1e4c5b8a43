//! Writes a picture in Graphviz's language.

use std::fmt::{Result, Write};

use super::{BoxKind, EdgeKind, Group, NodeBox, Picture, WalkEvent, labels};

/// Text for between quotes. Graphviz reads entities there too, and refuses very long strings.
fn text(text: &str, most: usize) -> String {
    super::escape(&labels::shortened(text, most), |character| match character {
        '"' => Some("\\\""),
        '\\' => Some("\\\\"),
        '&' => Some("&amp;"),
        _ => None,
    })
}

const LINE: usize = 60;
const TOOLTIP: usize = 400;
const FRAME: &str = r##"style="filled,rounded,dotted"; color="#666699"; fillcolor="#CAECFF60";"##;

/// A box's two lines. The groups around it show its scopes, and its edges the operands that it does not spell out.
fn lines(node_box: &NodeBox, has_folded: bool) -> [String; 2] {
    let name = labels::last_part(&node_box.name);
    let plain = |text: &str| text.to_lowercase().replace(|character: char| !character.is_alphabetic(), "");
    let own_name = if plain(&node_box.label).starts_with(&plain(name)) { "" } else { name };
    match node_box.kind {
        BoxKind::Op { .. } if node_box.is_infix && !own_name.is_empty() => {
            return [node_box.label.clone(), format!("{name} = {}", node_box.formula)];
        }
        BoxKind::Op { .. } if node_box.is_infix => [&*node_box.label, &node_box.formula],
        BoxKind::Op { .. } => [if has_folded { &*node_box.formula } else { &node_box.label }, own_name],
        BoxKind::Constant { .. } if node_box.value.len() <= LINE / 2 => [name, &node_box.value],
        BoxKind::ClosedGroup => [name, &node_box.formula],
        _ => [labels::last_part(&node_box.label), ""],
    }
    .map(Into::into)
}

/// Whether it is a copy that has no name of its own, which is drawn as a dot on its edge.
fn is_dot(node_box: &NodeBox) -> bool {
    node_box.is_identity && labels::last_part(&node_box.name).starts_with("Identity")
}

/// For each box, whether it is a constant that the formulas of all its readers spell out, and so needs no box.
fn folded(picture: &Picture) -> Vec<bool> {
    let mut is_read = vec![false; picture.boxes.len()];
    let mut is_needed = vec![false; picture.boxes.len()];
    for edge in &picture.edges {
        let node_box = &picture.boxes[edge.from];
        let reader = &picture.boxes[edge.to];
        let is_spelt = matches!((node_box.kind, reader.kind), (BoxKind::Constant { .. }, BoxKind::Op { .. }))
            && (1..=labels::SHORT_VALUE).contains(&node_box.value.len())
            && reader.formula.len() <= LINE
            && reader.formula.contains(&node_box.value);
        is_read[edge.from] = true;
        is_needed[edge.from] |= !is_spelt || edge.kind == EdgeKind::Control || is_dot(reader);
        is_needed[edge.to] = true;
    }
    is_read.into_iter().zip(is_needed).map(|(is_read, is_needed)| is_read && !is_needed).collect()
}

pub fn write(picture: &Picture, out: &mut String) -> Result {
    out.push_str(concat!(
        "digraph {\n",
        "graph [fontname=Helvetica, fontsize=12, labeljust=l, newrank=true, nodesep=0.3, ranksep=0.25];\n",
        "node [fontname=Helvetica, fontsize=11, shape=box, style=\"filled,rounded\", height=0.3, width=0.4];\n",
        "edge [fontname=Helvetica, fontsize=9, fontcolor=\"#404040\", arrowsize=0.7];\n",
    ));
    let folded = folded(picture);
    let mut has_folded = vec![false; picture.boxes.len()];
    for edge in &picture.edges {
        has_folded[edge.to] |= folded[edge.from];
    }
    // A frame around all that has no scope, or around one thing, would only bend the layout. It hands its title on.
    let is_frame = |group: &Group, members: usize| !group.is_default && members > 1;
    let mut titles = Vec::new();
    for event in picture.walk(&|number| !folded[number]) {
        match event {
            WalkEvent::Open(number, group, members) => {
                if !group.is_default {
                    titles.push(&*group.title);
                }
                if is_frame(group, members) {
                    let title = text(&std::mem::take(&mut titles).join("/"), LINE);
                    writeln!(out, "subgraph cluster_{number} {{ label=\"{title}\"; {FRAME}")?;
                }
            }
            WalkEvent::Close(group, members) => out.push_str(if is_frame(group, members) { "}\n" } else { "" }),
            WalkEvent::NodeBox(number, node_box) => {
                let [mut first, second] = lines(node_box, has_folded[number]);
                let scopes = std::mem::take(&mut titles);
                if !scopes.is_empty()
                    && matches!(node_box.kind, BoxKind::Variable | BoxKind::Input | BoxKind::ClosedGroup)
                {
                    first = format!("{}/{first}", scopes.join("/"));
                }
                let fill = node_box.kind.fill();
                let gap = if second.is_empty() { "" } else { "\\n" };
                let [name, formula, value] =
                    [&node_box.name, &node_box.formula, &node_box.value].map(|it| text(it, TOOLTIP));
                let shape = if is_dot(node_box) { ", shape=point, width=0.08, height=0.08" } else { "" };
                write!(out, "n{number} [label=\"{}{gap}{}\", ", text(&first, LINE), text(&second, LINE))?;
                // Graphviz reads a tooltip's backslashes twice.
                let tooltip = format!("{name} {formula} {value}").replace(r"\\", r"\\\\");
                writeln!(out, "fillcolor=\"{fill}\", tooltip=\"{}\"{shape}];", tooltip.trim_end())?;
            }
        }
    }
    let mut labelled = foldhash::HashSet::default();
    for edge in picture.edges.iter().filter(|edge| !folded[edge.from]) {
        let colour = edge.kind.colour();
        let line = if edge.kind.is_dashed() { "dashed" } else { "solid" };
        if edge.kind == EdgeKind::Back {
            // It is written forwards, so that a loop's variables lie above its body.
            writeln!(out, "n{} -> n{} [label=\" next\", color=\"{colour}\", dir=back];", edge.to, edge.from)?;
            continue;
        }
        write!(out, "n{} -> n{} [color=\"{colour}\", style={line}", edge.from, edge.to)?;
        if !edge.label.is_empty() && !is_dot(&picture.boxes[edge.from]) {
            let is_first = labelled.insert((edge.from, &edge.label));
            if is_first {
                write!(out, ", label=\" {}\"", text(&edge.label, TOOLTIP))?;
            }
        }
        out.push_str("];\n");
    }
    out.write_str("}\n")
}
