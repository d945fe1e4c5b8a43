//! Removes the boundaries of graph layers, adding up the shifts that cross them.

use super::layer::{ChildPort, LayerBody};
use super::wiring::check_time;
use super::{Kind, Layer, Parameter};
use base::error::Result;

/// An output of a leaf, or an input of the network.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Producer {
    pub leaf: Option<usize>,
    pub port: usize,
}

/// What an input of a leaf, or an output of the network, receives.
#[derive(Clone, Copy)]
pub struct ShiftedEdge {
    pub from: Producer,
    pub time: i64,
}

/// One use of a layer that is no graph.
pub struct Leaf<'a> {
    /// The ids of the graph layers that it lies in, below the network's own, and then its own id.
    pub path: Vec<&'a str>,
    pub layer: &'a Layer,
    pub kind: &'a Kind,
    pub parameters: &'a [Parameter],
    pub inputs: Vec<ShiftedEdge>,
}

impl Leaf<'_> {
    pub fn name(&self) -> String {
        self.path.join("/")
    }

    /// One of its inputs, for a message.
    pub fn input_name(&self, port: usize) -> String {
        format!("{}[{}]", self.name(), port + 1)
    }
}

pub struct Flat<'a> {
    pub leaves: Vec<Leaf<'a>>,
    pub outputs: Vec<ShiftedEdge>,
}

#[derive(Clone, Copy)]
enum Wire {
    Starts(Producer),
    /// It continues the wire at this position, with this shift.
    Follows(usize, i64),
}

/// Each port has a wire, and those of one side of a layer lie together.
#[derive(Default)]
struct Wires<'a> {
    wires: Vec<Wire>,
    /// Each leaf, with the wire of its first input.
    leaves: Vec<(Leaf<'a>, usize)>,
}

impl<'a> Wires<'a> {
    /// Adds the wires of `count` ports, and gives the first. Those that prove to be targets are overwritten.
    fn ports(&mut self, leaf: Option<usize>, count: usize) -> usize {
        self.wires.extend((0..count).map(|port| Wire::Starts(Producer { leaf, port })));
        self.wires.len() - count
    }

    /// Adds a layer, and gives the wires of its first input and its first output.
    fn add(&mut self, layer: &'a Layer, path: &[&'a str]) -> [usize; 2] {
        let inputs = self.ports(None, layer.inputs().len());
        let outputs = self.ports(Some(self.leaves.len()), layer.outputs().len());
        match layer.body() {
            LayerBody::Leaf(kind, parameters) => {
                let path = if path.is_empty() { vec![layer.id()] } else { path.into() };
                self.leaves.push((Leaf { path, layer, kind, parameters, inputs: Vec::new() }, inputs));
            }
            LayerBody::Graph(children, links) => {
                let firsts: Vec<_> =
                    children.iter().map(|child| self.add(child, &[path, &[child.id()]].concat())).collect();
                let wire =
                    |end: ChildPort, side: usize, own| end.child.map_or(own, |child| firsts[child][side]) + end.port;
                for link in links {
                    self.wires[wire(link.to, 0, outputs)] = Wire::Follows(wire(link.from, 1, inputs), link.time);
                }
            }
        }
        [inputs, outputs]
    }

    /// Follows a wire back. No connection joins two boundaries, so it crosses each level at most twice.
    fn edge(&self, mut wire: usize) -> Result<ShiftedEdge> {
        let mut time = 0;
        loop {
            match self.wires[wire] {
                Wire::Starts(from) => return check_time(time).map(|()| ShiftedEdge { from, time }),
                Wire::Follows(before, shift) => {
                    wire = before;
                    time += shift;
                }
            }
        }
    }

    fn edges(&self, first: usize, count: usize) -> Result<Vec<ShiftedEdge>> {
        (first..first + count).map(|wire| self.edge(wire)).collect()
    }
}

impl<'a> Flat<'a> {
    pub fn of(layer: &'a Layer) -> Result<Self> {
        let mut wires = Wires::default();
        let [_, outputs] = wires.add(layer, &[]);
        let leaves = std::mem::take(&mut wires.leaves)
            .into_iter()
            .map(|(leaf, first)| wires.edges(first, leaf.layer.inputs().len()).map(|inputs| Leaf { inputs, ..leaf }));
        Ok(Self { leaves: leaves.collect::<Result<_>>()?, outputs: wires.edges(outputs, layer.outputs().len())? })
    }
}
