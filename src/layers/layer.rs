//! A layer, which is one computation or a graph of other layers.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::flatten::Flat;
use super::wiring::{self, Link};
use super::{Connection, Kind, Parameter, Repository, check_id, recurrent, schedule};
use base::error::{Result, bail, choices, ensure, error};
use base::limits;
use base::tensor::Dims;
use graph::{Attr, Attrs};

#[derive(Clone)]
pub(super) enum Body {
    Leaf(Kind, Vec<Parameter>),
    Graph(Vec<Layer>, Vec<Link>),
}

struct Parts {
    id: String,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    body: Body,
    attrs: Mutex<Attrs>,
    /// Its ports with those of all the layers under it, and how deep those nest.
    ports: usize,
    depth: usize,
}

/// Turns a `batch x width` matrix at each input into one at each output, at every time step. Clones are handles to the
/// same layer, of which only the attributes can change.
#[derive(Clone)]
pub struct Layer(Arc<Parts>);

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "layer \"{}\" {:?} -> {:?}", self.id(), self.inputs(), self.outputs())
    }
}

/// Checks what all layers have, runs `make`, and names the layer in any error.
fn checked(id: &str, widths: [&[usize]; 2], make: impl FnOnce() -> Result<Layer>) -> Result<Layer> {
    check_id(id)?;
    let check = |(side, widths): (&str, &[usize])| {
        ensure!(!widths.is_empty(), InvalidArgument, "it has no {side}");
        ensure!(widths.len() <= limits::LAYER_PORTS, Limit, "a layer has at most {} ports", limits::LAYER_PORTS);
        (1..).zip(widths).try_for_each(|(port, &width)| {
            ensure!(width > 0, InvalidArgument, "{side} {port} has width 0");
            ensure!(width <= limits::LAYER_WIDTH, Limit, "{side} {port} is wider than {}", limits::LAYER_WIDTH);
            Ok(())
        })
    };
    let made = ["input", "output"].into_iter().zip(widths).try_for_each(check).and_then(|()| make());
    made.map_err(|error| error.within(format_args!("layer \"{id}\"")))
}

impl Layer {
    /// A layer of one kind, with ports of these widths.
    pub fn new(id: &str, kind: Kind, inputs: &[usize], outputs: &[usize]) -> Result<Self> {
        checked(id, [inputs, outputs], || {
            kind.check(inputs, outputs)?;
            let body = match recurrent::template(&kind, inputs, outputs[0])? {
                Some((layers, connections)) => instance(id, inputs, outputs, &layers, &connections)?,
                None => Body::Leaf(kind.clone(), kind.parameters(id, inputs, outputs[0])?),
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

    fn of(id: &str, inputs: &[usize], outputs: &[usize], body: Body) -> Result<Self> {
        let children = if let Body::Graph(children, _) = &body { &children[..] } else { &[] };
        let ports = inputs.len() + outputs.len() + children.iter().map(|child| child.0.ports).sum::<usize>();
        let depth = children.iter().map(|child| child.0.depth + 1).max().unwrap_or(0);
        let most = limits::LAYER_PORTS;
        ensure!(ports <= most, Limit, "with the layers under it, it has more than the limit of {most} ports");
        ensure!(depth <= limits::NESTING, Limit, "layers nest deeper than the limit of {}", limits::NESTING);
        let (id, inputs, outputs) = (id.into(), inputs.into(), outputs.into());
        Ok(Self(Arc::new(Parts { id, inputs, outputs, body, attrs: Mutex::default(), ports, depth })))
    }

    fn computable(self) -> Result<Self> {
        schedule::stages(&Flat::of(&self)?).map(|_| self)
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The width of each input.
    pub fn inputs(&self) -> &[usize] {
        &self.0.inputs
    }

    /// The width of each output.
    pub fn outputs(&self) -> &[usize] {
        &self.0.outputs
    }

    pub(super) fn body(&self) -> &Body {
        &self.0.body
    }

    /// A graph layer's direct children, in the order that its connections first name them.
    pub fn sublayers(&self) -> &[Self] {
        if let Body::Graph(children, _) = self.body() { children } else { &[] }
    }

    /// The direct child of this id.
    pub fn sublayer(&self, id: &str) -> Result<Self> {
        self.sublayers().iter().find(|child| child.id() == id).cloned().ok_or_else(|| {
            let known = choices(self.sublayers().iter().map(Self::id));
            error!(NotFound, "layer \"{}\" has no sublayer \"{id}\"; its sublayers are {known}", self.id())
        })
    }

    /// A graph layer's own connections.
    pub fn connections(&self) -> Vec<Connection> {
        let Body::Graph(children, links) = self.body() else { return Vec::new() };
        links.iter().map(|link| link.connection(children)).collect()
    }

    fn visit(&self, see: &mut dyn FnMut(&Self)) {
        see(self);
        self.sublayers().iter().for_each(|child| child.visit(see));
    }

    /// Sets an attribute on this layer and on every layer under it. A network reads attributes when it is added.
    pub fn set_attribute(&self, name: &str, value: impl Into<Attr>) {
        let value = value.into();
        self.visit(&mut |layer| layer.0.attrs.lock().set(name, value.clone()));
    }

    /// An attribute, if it is set.
    pub fn attribute(&self, name: &str) -> Option<Attr> {
        self.0.attrs.lock().get(name).cloned()
    }

    /// Its parameters and all those under it, each once, in order of id. Two different ones of one id are an error.
    pub fn parameters(&self) -> Result<Vec<Parameter>> {
        let (mut all, mut clash) = (BTreeMap::new(), Ok(()));
        self.visit(&mut |layer| {
            let Body::Leaf(_, parameters) = layer.body() else { return };
            for parameter in parameters {
                if !all.entry(parameter.id().to_owned()).or_insert_with(|| parameter.clone()).is(parameter) {
                    let (layer, id) = (self.id(), parameter.id());
                    clash = Err(error!(AlreadyExists, "layer \"{layer}\" has two different parameters \"{id}\""));
                }
            }
        });
        clash.map(|()| all.into_values().collect())
    }

    /// The one of [`Layer::parameters`] that has this id.
    pub fn parameter(&self, id: &str) -> Result<Parameter> {
        let all = self.parameters()?;
        all.iter().find(|parameter| parameter.id() == id).cloned().ok_or_else(|| {
            let known = choices(all.iter().map(Parameter::id));
            error!(NotFound, "layer \"{}\" has no parameter \"{id}\"; its parameters are {known}", self.id())
        })
    }

    /// A copy in which `parameter` takes the place of the one of this id.
    pub fn sharing(&self, id: &str, parameter: &Parameter) -> Result<Self> {
        let old = self.parameter(id)?;
        let (want, got) = (Dims(old.shape()), Dims(parameter.shape()));
        let (fits, other) = (old.shape() == parameter.shape(), parameter.id());
        ensure!(fits, Shape, "parameter \"{id}\" has shape {want}, but \"{other}\" has {got}");
        self.copy("", &mut |own| Ok(if own.is(&old) { parameter } else { own }.clone()))
    }

    /// A copy that is called `prefix.id`, like every layer under it. It has new parameters, named likewise, apart from
    /// those made by [`Parameter::new`].
    pub fn prefixed(&self, prefix: &str) -> Result<Self> {
        Ok(prefix_all(std::slice::from_ref(self), prefix)?.remove(0))
    }

    /// A copy of a graph layer, with the same parameters, whose own connections have their times negated.
    pub fn reversed(&self) -> Result<Self> {
        checked(self.id(), [self.inputs(), self.outputs()], || {
            let mut body = self.copied_body("", &mut |own| Ok(own.clone()))?;
            let Body::Graph(_, links) = &mut body else { bail!(InvalidArgument, "only a graph layer can be reversed") };
            links.iter_mut().for_each(|link| link.time = -link.time);
            self.with_body("", body)?.computable()
        })
    }

    fn copy(&self, before: &str, replace: &mut Replace<'_>) -> Result<Self> {
        self.with_body(before, self.copied_body(before, replace)?)
    }

    fn copied_body(&self, before: &str, replace: &mut Replace<'_>) -> Result<Body> {
        let mut body = self.body().clone();
        match &mut body {
            Body::Leaf(_, parameters) => *parameters = parameters.iter().map(replace).collect::<Result<_>>()?,
            Body::Graph(children, _) => {
                *children = children.iter().map(|child| child.copy(before, replace)).collect::<Result<_>>()?;
            }
        }
        Ok(body)
    }

    fn with_body(&self, before: &str, body: Body) -> Result<Self> {
        let id = [before, self.id()].concat();
        check_id(&id)?;
        let copy = Self::of(&id, self.inputs(), self.outputs(), body)?;
        *copy.0.attrs.lock() = self.0.attrs.lock().clone();
        Ok(copy)
    }
}

type Replace<'a> = dyn FnMut(&Parameter) -> Result<Parameter> + 'a;

/// Prefixed copies, which share among themselves what the originals share.
fn prefix_all(layers: &[Layer], prefix: &str) -> Result<Vec<Layer>> {
    check_id(prefix)?;
    let (before, mut made) = (format!("{prefix}."), HashMap::default());
    layers.iter().map(|layer| layer.copy(&before, &mut |own| own.prefixed(prefix, &mut made))).collect()
}

/// One use of a template.
fn instance(
    id: &str,
    inputs: &[usize],
    outputs: &[usize],
    layers: &Repository,
    connections: &[Connection],
) -> Result<Body> {
    let mut body = wiring::wire(inputs, outputs, layers, connections)?;
    if let Body::Graph(children, _) = &mut body {
        *children = prefix_all(children, id)?;
    }
    Ok(body)
}
