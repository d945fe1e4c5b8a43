//! Makes layers, and checks their widths, their connections and their cycles.

use super::flatten::Flat;
use super::layer::{LayerBody, prefix_all};
use super::{Connection, Kind, Layer, Repository, check_id, recurrent, schedule, wiring};
use base::error::{Result, bail, ensure};
use base::limits;

/// Checks what all layers have, runs `make`, and names the layer in any error.
fn checked(id: &str, [inputs, outputs]: [&[usize]; 2], make: impl FnOnce() -> Result<Layer>) -> Result<Layer> {
    check_id(id)?;
    let check_and_make = || {
        check_widths("input", inputs)?;
        check_widths("output", outputs)?;
        make()
    };
    check_and_make().map_err(|error| error.within(format_args!("layer \"{id}\"")))
}

fn check_widths(side: &str, widths: &[usize]) -> Result<()> {
    ensure!(!widths.is_empty(), InvalidArgument, "it has no {side}");
    ensure!(widths.len() <= limits::LAYER_PORTS, Limit, "a layer has at most {} ports", limits::LAYER_PORTS);
    for (port, &width) in (1..).zip(widths) {
        ensure!(width > 0, InvalidArgument, "{side} {port} has width 0");
        ensure!(width <= limits::LAYER_WIDTH, Limit, "{side} {port} is wider than {}", limits::LAYER_WIDTH);
    }
    Ok(())
}

impl Layer {
    /// A layer of one kind, with ports of these widths.
    pub fn new(id: &str, kind: Kind, inputs: &[usize], outputs: &[usize]) -> Result<Self> {
        checked(id, [inputs, outputs], || {
            kind.check(inputs, outputs)?;
            let body = match recurrent::template(&kind, inputs, outputs[0])? {
                Some((layers, connections)) => instance(id, inputs, outputs, &layers, &connections)?,
                None => LayerBody::Leaf(kind.clone(), kind.parameters(id, inputs, outputs[0])?),
            };
            Self::of(id, inputs, outputs, body)
        })
    }

    /// A graph layer, made of those of `layers` that the connections name. Every port must have exactly one connection.
    pub fn graph(
        id: &str,
        inputs: &[usize],
        outputs: &[usize],
        layers: &Repository,
        connections: &[Connection],
    ) -> Result<Self> {
        checked(id, [inputs, outputs], || {
            Self::of(id, inputs, outputs, wiring::wire(inputs, outputs, layers, connections)?)?.computable()
        })
    }

    /// As [`Layer::graph`], on copies of the layers that are [prefixed](Layer::prefixed) with `id`. So a template can be
    /// used many times, with parameters of its own each time.
    pub fn from_template(
        id: &str,
        inputs: &[usize],
        outputs: &[usize],
        layers: &Repository,
        connections: &[Connection],
    ) -> Result<Self> {
        checked(id, [inputs, outputs], || {
            Self::of(id, inputs, outputs, instance(id, inputs, outputs, layers, connections)?)?.computable()
        })
    }

    /// A copy of a graph layer, with the same parameters, whose own connections have their times negated.
    pub fn reversed(&self) -> Result<Self> {
        checked(self.id(), [self.inputs(), self.outputs()], || {
            let mut body = self.copied_body("", &mut |own| Ok(own.clone()))?;
            let LayerBody::Graph(_, links) = &mut body else {
                bail!(InvalidArgument, "only a graph layer can be reversed")
            };
            links.iter_mut().for_each(|link| link.time = -link.time);
            self.with_body("", body)?.computable()
        })
    }

    /// The layer itself, if some order of steps computes each of its cycles.
    fn computable(self) -> Result<Self> {
        schedule::stages(&Flat::of(&self)?)?;
        Ok(self)
    }
}

/// One use of a template.
fn instance(
    id: &str,
    inputs: &[usize],
    outputs: &[usize],
    layers: &Repository,
    connections: &[Connection],
) -> Result<LayerBody> {
    let mut body = wiring::wire(inputs, outputs, layers, connections)?;
    if let LayerBody::Graph(children, _) = &mut body {
        *children = prefix_all(children, id)?;
    }
    Ok(body)
}
