//! Writes a picture as GraphML with yEd's styling.

use std::fmt::{Result, Write};

use super::{BoxKind, NodeBox, Picture, WalkEvent};

const HEAD: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns" xmlns:y="http://www.yworks.com/xml/graphml">
<key id="d0" for="node" attr.name="label" attr.type="string"/>
<key id="d1" for="node" attr.name="formula" attr.type="string"/>
<key id="d2" for="node" attr.name="color" attr.type="string"/>
<key id="d3" for="node" attr.name="value" attr.type="string"/>
<key id="d4" for="node" attr.name="name" attr.type="string"/>
<key id="d9" for="node" yfiles.type="nodegraphics"/>
<key id="d12" for="edge" attr.name="description" attr.type="string"/>
<key id="d13" for="edge" yfiles.type="edgegraphics"/>
<graph id="G" edgedefault="directed">
"#;

/// Text for between tags.
fn text(text: &str) -> String {
    super::escape(text, |character| match character {
        '<' => Some("&lt;"),
        '>' => Some("&gt;"),
        '&' => Some("&amp;"),
        _ => None,
    })
}

/// Text that yEd shows. It renders a label that starts with `<html>` as markup, unless a zero-width space comes first.
fn shown(label: &str) -> String {
    format!("{}{}", if label.starts_with('<') { "\u{200B}" } else { "" }, text(label))
}

fn write_box(out: &mut String, number: usize, node_box: &NodeBox) -> Result {
    let colour = match node_box.kind {
        BoxKind::Op { .. } => "blue",
        BoxKind::Variable => "green",
        BoxKind::Sink => "red",
        _ => "black",
    };
    write!(out, r#"<node id="n{number}">"#)?;
    let data = [&*node_box.label, &node_box.formula, colour, &node_box.value, &node_box.name];
    for (key, value) in data.into_iter().enumerate().filter(|(_, value)| !value.is_empty()) {
        write!(out, r#"<data key="d{key}">{}</data>"#, text(value))?;
    }
    let width = 20 + 7 * node_box.label.chars().count();
    let fill = node_box.kind.fill();
    let label = shown(&node_box.label);
    write!(out, r#"<data key="d9"><y:ShapeNode><y:Geometry width="{width}" height="30"/><y:Fill color="{fill}"/>"#)?;
    writeln!(out, r#"<y:NodeLabel>{label}</y:NodeLabel><y:Shape type="roundrectangle"/></y:ShapeNode></data></node>"#)
}

pub fn write(picture: &Picture, out: &mut String) -> Result {
    out.push_str(HEAD);
    for event in picture.walk(&|_| true) {
        match event {
            WalkEvent::Open(number, group, _) => writeln!(
                out,
                concat!(
                    r#"<node id="g{0}" yfiles.foldertype="group"><data key="d0">{1}</data><data key="d9">"#,
                    r#"<y:ProxyAutoBoundsNode><y:Realizers active="0"><y:GroupNode>"#,
                    r##"<y:Fill color="#CAECFF84"/><y:BorderStyle color="#666699" type="dotted" width="1.0"/>"##,
                    r##"<y:NodeLabel autoSizePolicy="node_width" backgroundColor="#99CCFF" modelName="internal" "##,
                    r#"modelPosition="t">{2}</y:NodeLabel><y:Shape type="roundrectangle"/><y:State closed="false"/>"#,
                    r#"</y:GroupNode></y:Realizers></y:ProxyAutoBoundsNode></data>"#,
                    r#"<graph id="g{0}:" edgedefault="directed">"#,
                ),
                number,
                text(&group.title),
                shown(&group.title),
            )?,
            WalkEvent::NodeBox(number, node_box) => write_box(out, number, node_box)?,
            WalkEvent::Close(..) => out.push_str("</graph></node>\n"),
        }
    }
    for (number, edge) in picture.edges.iter().enumerate() {
        let colour = edge.kind.colour();
        let line = if edge.kind.is_dashed() { "dashed" } else { "line" };
        let label = text(&edge.label);
        write!(out, r#"<edge id="e{number}" source="n{}" target="n{}">"#, edge.from, edge.to)?;
        write!(out, r#"<data key="d12">{label}</data><data key="d13"><y:PolyLineEdge>"#)?;
        write!(
            out,
            r#"<y:LineStyle color="{colour}" type="{line}" width="1.0"/><y:Arrows source="none" target="standard"/>"#
        )?;
        writeln!(out, "<y:EdgeLabel>{label}</y:EdgeLabel></y:PolyLineEdge></data></edge>")?;
    }
    out.write_str("</graph>\n</graphml>\n")
}
