//! Writes a picture in Graphviz's language.

use std::fmt::{Result, Write};

use super::{BoxKind, Edge, EdgeKind, Group, NodeBox, Picture, WalkEvent, labels, weights};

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
/// The most weights that one box lists.
const MOST_WEIGHTS: usize = 8;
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
        BoxKind::Op { .. } if node_box.is_infix || node_box.label == labels::ERROR => {
            [&*node_box.label, &node_box.formula]
        }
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
fn spelt_out(picture: &Picture) -> Vec<bool> {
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

/// What has no box of its own, and shows in the boxes that use it.
struct Folding {
    is_folded: Vec<bool>,
    /// For each box, whether its formula spells out a constant.
    has_constant: Vec<bool>,
    /// For each box, a line about each of its weights.
    weights: Vec<Vec<String>>,
}

impl Folding {
    fn of(picture: &Picture) -> Self {
        let mut is_folded = spelt_out(picture);
        let mut has_constant = vec![false; picture.boxes.len()];
        for edge in &picture.edges {
            has_constant[edge.to] |= is_folded[edge.from];
        }
        let mut lines = vec![Vec::new(); picture.boxes.len()];
        for weight in weights::of(picture) {
            if is_folded[weight.boxes[0]] {
                continue;
            }
            let NodeBox { name, value, .. } = &picture.boxes[weight.boxes[0]];
            let name = labels::shortened(labels::last_part(name), LINE / 2);
            for edge in weight.uses.iter().map(|&edge| &picture.edges[edge]) {
                let is_short = (1..=LINE / 2).contains(&value.len());
                lines[edge.to].push(if is_short {
                    format!("{name} = {value}")
                } else {
                    format!("{name}: {}", edge.label)
                });
            }
            weight.boxes.iter().for_each(|&number| is_folded[number] = true);
        }
        for lines in lines.iter_mut().filter(|lines| lines.len() > MOST_WEIGHTS) {
            let rest = lines.drain(MOST_WEIGHTS - 1..).count();
            lines.push(format!("and {rest} more"));
        }
        Self { is_folded, has_constant, weights: lines }
    }

    fn edges<'a>(&'a self, picture: &'a Picture) -> impl Iterator<Item = &'a Edge> {
        picture.edges.iter().filter(|edge| !self.is_folded[edge.from] && !self.is_folded[edge.to])
    }
}

/// Graphviz gives an edge a node of its own in each rank that it crosses. A box's rank is taken as its longest path
/// from a source, except that a source lies just above its first reader.
pub fn layout_size(picture: &Picture) -> usize {
    let folding = Folding::of(picture);
    let edges = Vec::from_iter(folding.edges(picture).filter(|edge| edge.kind != EdgeKind::Back));
    let mut readers = vec![Vec::new(); picture.boxes.len()];
    let mut waiting = vec![0; picture.boxes.len()];
    for edge in &edges {
        readers[edge.from].push(edge.to);
        waiting[edge.to] += 1;
    }
    let sources = Vec::from_iter((0..waiting.len()).filter(|&number| waiting[number] == 0));
    let mut ranks = vec![0usize; waiting.len()];
    let mut is_ranked = vec![false; waiting.len()];
    // A box that still waits when its turn comes lies on a cycle, which is broken there.
    for start in sources.iter().copied().chain(0..waiting.len()) {
        let mut ready = vec![start];
        while let Some(from) = ready.pop() {
            if std::mem::replace(&mut is_ranked[from], true) {
                continue;
            }
            for &to in readers[from].iter().filter(|&&to| !is_ranked[to]) {
                ranks[to] = ranks[to].max(ranks[from] + 1);
                waiting[to] -= 1;
                ready.extend(Some(to).filter(|_| waiting[to] == 0));
            }
        }
    }
    for source in sources {
        ranks[source] = readers[source].iter().map(|&to| ranks[to].saturating_sub(1)).min().unwrap_or(0);
    }
    let spans: usize = edges.iter().map(|edge| ranks[edge.to].abs_diff(ranks[edge.from])).sum();
    spans + folding.is_folded.iter().filter(|&&is_folded| !is_folded).count()
}

pub fn write(picture: &Picture, out: &mut String) -> Result {
    out.push_str(concat!(
        "digraph {\n",
        "graph [fontname=Helvetica, fontsize=12, labeljust=l, newrank=true, nodesep=0.3, ranksep=0.25];\n",
        "node [fontname=Helvetica, fontsize=11, shape=box, style=\"filled,rounded\", height=0.3, width=0.4];\n",
        "edge [fontname=Helvetica, fontsize=9, fontcolor=\"#404040\", arrowsize=0.7];\n",
    ));
    let folding = Folding::of(picture);
    // A frame around all that has no scope, or around one thing, would only bend the layout. It hands its title on.
    let is_frame = |group: &Group, members: usize| !group.is_default && members > 1;
    let mut titles = Vec::new();
    for event in picture.walk(&|number| !folding.is_folded[number]) {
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
                let [mut first, second] = lines(node_box, folding.has_constant[number]);
                let scopes = std::mem::take(&mut titles);
                if !scopes.is_empty()
                    && matches!(node_box.kind, BoxKind::Variable | BoxKind::Input | BoxKind::ClosedGroup)
                {
                    first = format!("{}/{first}", scopes.join("/"));
                }
                let fill = node_box.kind.fill();
                let rest = [&second].into_iter().filter(|line| !line.is_empty()).chain(&folding.weights[number]);
                let rest: String = rest.map(|line| format!("\\n{}", text(line, LINE))).collect();
                let [name, formula, value] =
                    [&node_box.name, &node_box.formula, &node_box.value].map(|it| text(it, TOOLTIP));
                let shape = if is_dot(node_box) { ", shape=point, width=0.08, height=0.08" } else { "" };
                write!(out, "n{number} [label=\"{}{rest}\", ", text(&first, LINE))?;
                // Graphviz reads a tooltip's backslashes twice.
                let tooltip = format!("{name} {formula} {value}").replace(r"\\", r"\\\\");
                writeln!(out, "fillcolor=\"{fill}\", tooltip=\"{}\"{shape}];", tooltip.trim_end())?;
            }
        }
    }
    let mut labelled = foldhash::HashSet::default();
    for edge in folding.edges(picture) {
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
