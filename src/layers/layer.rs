//! A layer, which is one computation or a graph of other layers.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Kind, Parameter, check_id};
use base::error::{Result, choices, ensure, error};
use base::limits;
use base::tensor::Dims;
use graph::{Attr, Attrs};

/// A port of a child, or of the boundary, counted from 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ChildPort {
    pub child: Option<usize>,
    pub port: usize,
}

/// A connection that was checked.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub from: ChildPort,
    pub to: ChildPort,
    pub time: i64,
}

#[derive(Clone)]
pub(super) enum LayerBody {
    Leaf(Kind, Vec<Parameter>),
    Graph(Vec<Layer>, Vec<Link>),
}

struct LayerData {
    id: String,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    body: LayerBody,
    attrs: Mutex<Attrs>,
    /// Its ports with those of all the layers under it, and how deep those nest.
    ports: usize,
    depth: usize,
}

/// Turns a `batch x width` matrix at each input into one at each output, at every time step. Clones are handles to the
/// same layer, of which only the attributes can change.
#[derive(Clone)]
pub struct Layer(Arc<LayerData>);

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "layer \"{}\" {:?} -> {:?}", self.id(), self.inputs(), self.outputs())
    }
}

impl Layer {
    pub(super) fn of(id: &str, inputs: &[usize], outputs: &[usize], body: LayerBody) -> Result<Self> {
        let children = if let LayerBody::Graph(children, _) = &body { &children[..] } else { &[] };
        let ports = inputs.len() + outputs.len() + children.iter().map(|child| child.0.ports).sum::<usize>();
        let depth = children.iter().map(|child| child.0.depth + 1).max().unwrap_or(0);
        let most = limits::LAYER_PORTS;
        ensure!(ports <= most, Limit, "with the layers under it, it has more than the limit of {most} ports");
        ensure!(depth <= limits::NESTING, Limit, "layers nest deeper than the limit of {}", limits::NESTING);
        Ok(Self(Arc::new(LayerData {
            id: id.into(),
            inputs: inputs.into(),
            outputs: outputs.into(),
            body,
            attrs: Mutex::default(),
            ports,
            depth,
        })))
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

    pub(super) fn body(&self) -> &LayerBody {
        &self.0.body
    }

    /// A graph layer's direct children, in the order that its connections first name them.
    pub fn sublayers(&self) -> &[Self] {
        if let LayerBody::Graph(children, _) = self.body() { children } else { &[] }
    }

    /// The direct child of this id.
    pub fn sublayer(&self, id: &str) -> Result<Self> {
        self.sublayers().iter().find(|child| child.id() == id).cloned().ok_or_else(|| {
            let known = choices(self.sublayers().iter().map(Self::id));
            error!(NotFound, "layer \"{}\" has no sublayer \"{id}\"; its sublayers are {known}", self.id())
        })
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
        let mut all = BTreeMap::new();
        let mut clash = Ok(());
        self.visit(&mut |layer| {
            let LayerBody::Leaf(_, parameters) = layer.body() else { return };
            for parameter in parameters {
                let first = all.entry(parameter.id().to_owned()).or_insert_with(|| parameter.clone());
                if !first.is(parameter) {
                    let layer = self.id();
                    let id = parameter.id();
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
        let fits = old.shape() == parameter.shape();
        let other = parameter.id();
        ensure!(fits, Shape, "parameter \"{id}\" has shape {want}, but \"{other}\" has {got}");
        self.copy("", &mut |own| Ok(if own.is(&old) { parameter } else { own }.clone()))
    }

    /// A copy that is called `prefix.id`, like every layer under it. It has new parameters, named likewise, apart from
    /// those made by [`Parameter::new`].
    pub fn prefixed(&self, prefix: &str) -> Result<Self> {
        Ok(prefix_all(std::slice::from_ref(self), prefix)?.remove(0))
    }

    fn copy(&self, before: &str, replace: &mut Replace<'_>) -> Result<Self> {
        self.with_body(before, self.copied_body(before, replace)?)
    }

    pub(super) fn copied_body(&self, before: &str, replace: &mut Replace<'_>) -> Result<LayerBody> {
        let mut body = self.body().clone();
        match &mut body {
            LayerBody::Leaf(_, parameters) => *parameters = parameters.iter().map(replace).collect::<Result<_>>()?,
            LayerBody::Graph(children, _) => {
                *children = children.iter().map(|child| child.copy(before, replace)).collect::<Result<_>>()?;
            }
        }
        Ok(body)
    }

    pub(super) fn with_body(&self, before: &str, body: LayerBody) -> Result<Self> {
        let id = [before, self.id()].concat();
        check_id(&id)?;
        let copy = Self::of(&id, self.inputs(), self.outputs(), body)?;
        *copy.0.attrs.lock() = self.0.attrs.lock().clone();
        Ok(copy)
    }
}

type Replace<'a> = dyn FnMut(&Parameter) -> Result<Parameter> + 'a;

/// Prefixed copies, which share among themselves what the originals share.
pub(super) fn prefix_all(layers: &[Layer], prefix: &str) -> Result<Vec<Layer>> {
    check_id(prefix)?;
    let before = format!("{prefix}.");
    let mut made = HashMap::default();
    layers.iter().map(|layer| layer.copy(&before, &mut |own| own.prefixed(prefix, &mut made))).collect()
}
