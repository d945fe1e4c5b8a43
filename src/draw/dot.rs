//! Writes a picture in Graphviz's language.

use std::fmt::{Result, Write};

use super::{Group, Item, Link, Part, Picture, Role, words};

/// Text for between quotes. Graphviz reads entities there too, and refuses very long strings.
fn text(text: &str, most: usize) -> String {
    super::escape(&words::shortened(text, most), |character| match character {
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
fn lines(item: &Item, has_folded: bool) -> [String; 2] {
    let name = words::last_part(&item.name);
    let plain = |text: &str| text.to_lowercase().replace(|character: char| !character.is_alphabetic(), "");
    let own_name = if plain(&item.label).starts_with(&plain(name)) { "" } else { name };
    match item.role {
        Role::Op { .. } if item.formula.starts_with('(') && !own_name.is_empty() => {
            return [item.label.clone(), format!("{name} = {}", item.formula)];
        }
        Role::Op { .. } if item.formula.starts_with('(') => [&*item.label, &item.formula],
        Role::Op { .. } => [if has_folded { &*item.formula } else { &item.label }, own_name],
        Role::Constant { .. } if item.value.len() <= LINE / 2 => [name, &item.value],
        Role::ClosedGroup => [name, &item.formula],
        _ => [words::last_part(&item.label), ""],
    }
    .map(Into::into)
}

/// Whether it is a copy that has no name of its own, which is drawn as a dot on its edge.
fn is_dot(item: &Item) -> bool {
    item.label == "Identity" && words::last_part(&item.name).starts_with("Identity")
}

/// For each box, whether it is a constant that the formulas of all its readers spell out, and so needs no box.
fn folded(picture: &Picture) -> Vec<bool> {
    let (mut is_read, mut is_needed) = (vec![false; picture.boxes.len()], vec![false; picture.boxes.len()]);
    for edge in &picture.edges {
        let (item, reader) = (&picture.boxes[edge.from], &picture.boxes[edge.to]);
        let is_spelt = matches!((item.role, reader.role), (Role::Constant { .. }, Role::Op { .. }))
            && (1..=words::SHORT_VALUE).contains(&item.value.len())
            && reader.formula.len() <= LINE
            && reader.formula.contains(&item.value);
        is_read[edge.from] = true;
        is_needed[edge.from] |= !is_spelt || edge.link == Link::Control || is_dot(reader);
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
    let (folded, mut has_folded) = (folded(picture), vec![false; picture.boxes.len()]);
    picture.edges.iter().for_each(|edge| has_folded[edge.to] |= folded[edge.from]);
    // A frame around all that has no scope, or around one thing, would only bend the layout. It hands its title on.
    let is_frame = |group: &Group, members: usize| !group.is_default && members > 1;
    let mut titles = Vec::new();
    for part in picture.parts(&|number| !folded[number]) {
        match part {
            Part::Open(number, group, members) => {
                titles.extend((!group.is_default).then_some(&*group.title));
                if is_frame(group, members) {
                    let title = text(&std::mem::take(&mut titles).join("/"), LINE);
                    writeln!(out, "subgraph cluster_{number} {{ label=\"{title}\"; {FRAME}")?;
                }
            }
            Part::Close(group, members) => out.push_str(if is_frame(group, members) { "}\n" } else { "" }),
            Part::Item(number, item) => {
                let ([mut first, second], scopes) = (lines(item, has_folded[number]), std::mem::take(&mut titles));
                if !scopes.is_empty() && matches!(item.role, Role::Variable | Role::Input | Role::ClosedGroup) {
                    first = format!("{}/{first}", scopes.join("/"));
                }
                let (fill, gap) = (item.role.fill(), if second.is_empty() { "" } else { "\\n" });
                let [name, formula, value] = [&item.name, &item.formula, &item.value].map(|it| text(it, TOOLTIP));
                let shape = if is_dot(item) { ", shape=point, width=0.08, height=0.08" } else { "" };
                write!(out, "n{number} [label=\"{}{gap}{}\", ", text(&first, LINE), text(&second, LINE))?;
                // Graphviz reads a tooltip's backslashes twice.
                let tooltip = format!("{name} {formula} {value}").replace(r"\\", r"\\\\");
                writeln!(out, "fillcolor=\"{fill}\", tooltip=\"{}\"{shape}];", tooltip.trim_end())?;
            }
        }
    }
    let mut labelled = foldhash::HashSet::default();
    for edge in picture.edges.iter().filter(|edge| !folded[edge.from]) {
        let (colour, line) = edge.link.colour_and_line();
        if edge.link == Link::Back {
            // It is written forwards, so that a loop's variables lie above its body.
            writeln!(out, "n{} -> n{} [label=\" next\", color=\"{colour}\", dir=back];", edge.to, edge.from)?;
            continue;
        }
        write!(out, "n{} -> n{} [color=\"{colour}\", style={line}", edge.from, edge.to)?;
        if !edge.label.is_empty() && !is_dot(&picture.boxes[edge.from]) && labelled.insert((edge.from, &edge.label)) {
            write!(out, ", label=\" {}\"", text(&edge.label, TOOLTIP))?;
        }
        out.push_str("];\n");
    }
    out.write_str("}\n")
}
