//! Repositories, ports and connections, and the checks on them.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::layer::{ChildPort, LayerBody, Link};
use super::{Layer, is_id};
use base::error::{Result, bail, choices, ensure, error};
use base::limits;

const INPUT: &str = "<input>";
const OUTPUT: &str = "<output>";

/// Layers by id.
#[derive(Clone, Debug, Default)]
pub struct Repository(BTreeMap<String, Layer>);

impl Repository {
    /// No layers.
    pub fn new() -> Self {
        Self::default()
    }

    /// These layers.
    pub fn of(layers: impl IntoIterator<Item = Layer>) -> Result<Self> {
        let mut all = Self::new();
        for layer in layers {
            all.add(layer)?;
        }
        Ok(all)
    }

    /// Adds a layer, whose id must be free.
    pub fn add(&mut self, layer: Layer) -> Result<()> {
        ensure!(!self.has(layer.id()), AlreadyExists, "there is already a layer \"{}\"", layer.id());
        self.0.insert(layer.id().into(), layer);
        Ok(())
    }

    /// Whether a layer has this id.
    pub fn has(&self, id: &str) -> bool {
        self.0.contains_key(id)
    }

    /// The layer of this id.
    pub fn get(&self, id: &str) -> Result<&Layer> {
        self.0.get(id).ok_or_else(|| error!(NotFound, "no layer \"{id}\"; the layers are {}", choices(self.0.keys())))
    }

    /// Every layer, in order of id.
    pub fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.0.values()
    }
}

/// An edge between two ports, each `id[n]`, `<input>[n]` or `<output>[n]`, where `n` counts from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    /// An output of a layer, or an input of the graph.
    pub from: String,
    /// An input of a layer, or an output of the graph.
    pub to: String,
    /// At step `t` the target gets the source's value of step `t - time`.
    pub time: i64,
}

impl Connection {
    /// A connection. It is checked when a graph layer is made with it.
    pub fn new(from: impl Into<String>, to: impl Into<String>, time: i64) -> Self {
        Self { from: from.into(), to: to.into(), time }
    }
}

impl Layer {
    /// A graph layer's own connections.
    pub fn connections(&self) -> Vec<Connection> {
        let LayerBody::Graph(children, links) = self.body() else { return Vec::new() };
        let connection = |link: &Link| {
            Connection::new(Side::Source.name(link.from, children), Side::Target.name(link.to, children), link.time)
        };
        links.iter().map(connection).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Side {
    Source,
    Target,
}

impl Side {
    fn boundary(self) -> &'static str {
        if self == Self::Source { INPUT } else { OUTPUT }
    }

    /// What a child's ports on this side of a connection are called, and their widths.
    fn ports(self, child: &Layer) -> (&'static str, &[usize]) {
        if self == Self::Source { ("output", child.outputs()) } else { ("input", child.inputs()) }
    }

    fn name(self, end: ChildPort, children: &[Layer]) -> String {
        format!("{}[{}]", end.child.map_or(self.boundary(), |child| children[child].id()), end.port + 1)
    }
}

/// The id and the number in `id[n]`.
fn parse(port: &str) -> Result<(&str, usize)> {
    let parts = port.strip_suffix(']').and_then(|port| port.split_once('['));
    let is_sound = |&(id, number): &(&str, &str)| {
        (is_id(id) || id == INPUT || id == OUTPUT) && !number.is_empty() && number.bytes().all(|c| c.is_ascii_digit())
    };
    let Some((id, number)) = parts.filter(is_sound) else {
        bail!(InvalidArgument, "{port:?} is no port: write id[n], {INPUT}[n] or {OUTPUT}[n], with n from 1")
    };
    Ok((id, number.parse().unwrap_or(usize::MAX)))
}

struct Wiring<'a> {
    inputs: &'a [usize],
    outputs: &'a [usize],
    layers: &'a Repository,
    children: Vec<Layer>,
    positions: HashMap<&'a str, usize>,
    attached: HashSet<(Side, ChildPort)>,
}

impl<'a> Wiring<'a> {
    fn ports(&self, side: Side, child: Option<usize>) -> (&'static str, &[usize]) {
        match (child, side) {
            (Some(child), _) => side.ports(&self.children[child]),
            (None, Side::Source) => ("port", self.inputs),
            (None, Side::Target) => ("port", self.outputs),
        }
    }

    /// Claims a port, and gives it with its width.
    fn attach(&mut self, side: Side, text: &'a str) -> Result<(ChildPort, usize)> {
        let (id, number) = parse(text)?;
        let child = if is_id(id) {
            let layer = self.layers.get(id)?;
            Some(*self.positions.entry(id).or_insert_with(|| {
                self.children.push(layer.clone());
                self.children.len() - 1
            }))
        } else {
            let role = if side == Side::Source { "source" } else { "target" };
            ensure!(id == side.boundary(), Graph, "the direction is wrong: {text} cannot be a {role}");
            None
        };
        let (what, widths) = self.ports(side, child);
        let Some((port, &width)) = number.checked_sub(1).and_then(|port| Some((port, widths.get(port)?))) else {
            bail!(Graph, "{text} is out of range: {id} has {what}s 1 to {}, of widths {widths:?}", widths.len())
        };
        let end = ChildPort { child, port };
        let was_free = self.attached.insert((side, end));
        ensure!(was_free, Graph, "{what} {text} is already attached; a port has one edge");
        Ok((end, width))
    }

    fn link(&mut self, connection: &'a Connection) -> Result<Link> {
        let &Connection { from: ref source, to: ref target, time } = connection;
        let (from, gives) = self.attach(Side::Source, source)?;
        let (to, takes) = self.attach(Side::Target, target)?;
        ensure!(gives == takes, Shape, "the widths differ: {source} has {gives}, and {target} has {takes}");
        ensure!(from.child.or(to.child).is_some(), Graph, "{INPUT} goes straight to {OUTPUT}; put an identity between");
        check_time(time)?;
        Ok(Link { from, to, time })
    }

    fn check_attached(&self, side: Side, child: Option<usize>) -> Result<()> {
        let (what, widths) = self.ports(side, child);
        for (port, width) in widths.iter().enumerate() {
            let end = ChildPort { child, port };
            let name = || side.name(end, &self.children);
            ensure!(self.attached.contains(&(side, end)), Graph, "{what} {}, of width {width}, is dangling", name());
        }
        Ok(())
    }
}

pub(super) fn check_time(time: i64) -> Result<()> {
    let most = limits::TIME_SHIFT;
    ensure!((-most..=most).contains(&time), Limit, "a shift of {time} steps is past the limit of {most}");
    Ok(())
}

/// The body of a graph layer, with everything checked but its cycles.
pub(super) fn wire(inputs: &[usize], outputs: &[usize], layers: &Repository, all: &[Connection]) -> Result<LayerBody> {
    let mut wiring = Wiring {
        inputs,
        outputs,
        layers,
        children: Vec::new(),
        positions: HashMap::default(),
        attached: HashSet::default(),
    };
    let mut links = Vec::new();
    for connection in all {
        let place = format_args!("connection {} -> {}", connection.from, connection.to);
        links.push(wiring.link(connection).map_err(|error| error.within(place))?);
    }
    for child in (0..wiring.children.len()).map(Some).chain([None]) {
        wiring.check_attached(Side::Target, child)?;
        wiring.check_attached(Side::Source, child)?;
    }
    Ok(LayerBody::Graph(wiring.children, links))
}
