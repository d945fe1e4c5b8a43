//! Pictures of graphs, as GraphML for yEd and as Graphviz DOT.
//!
//! ```
//! use graphstate::draw::{Format, Picture};
//! use graphstate::{DType, State, tensor::PartialShape};
//!
//! let state = State::new();
//! state.build(|b| {
//!     let x = b.placeholder("x", DType::F32, PartialShape::new(&[-1]))?;
//!     b.call("Mul", &[x, x])
//! })?;
//! assert!(Picture::of_graph(&state, &[])?.to_text(Format::GraphMl).contains("(x * x)"));
//! # Ok::<(), graphstate::Error>(())
//! ```

mod builder;
mod dot;
mod graphml;
mod labels;
mod values;
mod weights;

use std::fmt::Write;
use std::path::Path;

use foldhash::{HashMap, HashSet};

use crate::infer::{Type, Types};
use crate::state::{self, Source, State};
use base::error::{Result, ensure};
use base::limits;
use base::tensor::TensorView;
use graph::Function;

/// A kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// GraphML with yEd's styling.
    GraphMl,
    /// Graphviz's language.
    Dot,
}

/// What a drawing shows, whichever format it is written in.
#[derive(Clone)]
pub struct Picture {
    boxes: Vec<NodeBox>,
    edges: Vec<Edge>,
    /// Each comes after its parent. The first is the whole picture.
    groups: Vec<Group>,
}

#[derive(Clone, Copy, PartialEq)]
enum BoxKind {
    Sink,
    Op { generated: bool },
    Variable,
    Input,
    Constant { generated: bool },
    ClosedGroup,
}

impl BoxKind {
    fn fill(self) -> &'static str {
        match self {
            Self::Sink => "#FF0000",
            Self::Op { generated: false } => "#99CC00",
            Self::Op { generated: true } => "#FFFF99",
            Self::Variable => "#33CCCC",
            Self::Input => "#FFCC00",
            Self::Constant { generated: false } => "#FFFFFF",
            Self::Constant { generated: true } => "#C0C0C0",
            Self::ClosedGroup => "#99CCFF",
        }
    }
}

/// One box.
#[derive(Clone)]
struct NodeBox {
    kind: BoxKind,
    group: usize,
    name: String,
    label: String,
    formula: String,
    value: String,
    /// Whether it is an `Identity` op.
    is_identity: bool,
    /// Whether it is that, or a read of a variable.
    hands_on: bool,
    /// Whether it changes a variable.
    writes: bool,
    /// Whether its formula has an operator between the operands, as in `(a + b)`.
    is_infix: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum EdgeKind {
    FirstInput,
    OtherInput,
    Control,
    /// Carries a loop variable's next value.
    Back,
}

impl EdgeKind {
    fn colour(self) -> &'static str {
        match self {
            Self::FirstInput => "#FF0000",
            Self::OtherInput => "#0000FF",
            Self::Control => "#808080",
            Self::Back => "#008000",
        }
    }

    fn is_dashed(self) -> bool {
        self == Self::Control
    }
}

#[derive(Clone)]
struct Edge {
    from: usize,
    to: usize,
    kind: EdgeKind,
    label: String,
}

#[derive(Clone, Default)]
struct Group {
    title: String,
    parent: usize,
    depth: usize,
    /// Whether it only gathers the nodes that have no scope.
    is_default: bool,
    /// Whether it is a call whose name says only that.
    is_call_wrapper: bool,
}

/// What lies right inside a group, by its number.
#[derive(Clone, Copy)]
enum GroupMember {
    NodeBox(usize),
    Group(usize),
}

/// One event of a walk through the groups. A group comes with the count of the boxes and groups right inside it.
enum WalkEvent<'a> {
    Open(usize, &'a Group, usize),
    NodeBox(usize, &'a NodeBox),
    Close(&'a Group, usize),
}

impl Picture {
    /// The tensors or nodes named in `fetches` and all that they need, as written. With none, the whole named graph.
    pub fn of_graph(state: &State, fetches: &[&str]) -> Result<Self> {
        let _entered = state.enter();
        let graph = state.lock_model()?.graph.clone();
        let results = fetches.iter().map(|name| state::find_tensor(&graph, name, false)).collect::<Result<_>>()?;
        let effects = graph.iter().map(|(id, _)| id).filter(|_| fetches.is_empty()).collect();
        builder::build(&Function { graph, results, effects, ..Function::default() }, Types::new(), &HashMap::default())
    }

    /// What a plan of `source` computes from this many inputs. TensorFlow 1's control flow shows as loops and branches.
    pub fn of_source(state: &State, source: &dyn Source, inputs: usize) -> Result<Self> {
        let _entered = state.enter();
        let model = state.lock_model()?.clone();
        let function = graph::structure(source.function(&model, inputs)?)?;
        builder::build(&function, Types::new(), &HashMap::default())
    }

    /// As [`Picture::of_source`], with the values that a run on `inputs` gives the tensors outside loops and branches.
    /// The run changes no variable.
    pub fn of_run(state: &State, source: &dyn Source, inputs: &[TensorView<'_>]) -> Result<Self> {
        let _entered = state.enter();
        let model = state.lock_model()?.clone();
        let function = graph::structure(source.function(&model, inputs.len())?)?;
        let args: Vec<Type> = inputs.iter().map(|input| Type::new(input.dtype(), input.shape().into())).collect();
        let values = values::record(state, &function, &args, inputs)?;
        builder::build(&function, Types::of_function(&function, &args), &values)
    }

    /// Keeps `depth` levels of groups open, and shows each group below them as one box, with the weights that only it uses.
    /// A call such as `StatefulPartitionedCall` is no level.
    #[must_use]
    pub fn cut(self, depth: usize) -> Self {
        let weights = weights::of(&self);
        let hiding = closed_groups(&self, &weights, depth);
        let of_weights: HashSet<usize> = weights.into_iter().flat_map(|weight| weight.boxes).collect();
        let Self { boxes: all, edges: all_edges, groups } = self;
        let levels = levels(&groups);
        let mut boxes = Vec::new();
        let mut moved = Vec::new();
        let mut stand_ins = HashMap::default();
        for (mut node_box, closed) in all.into_iter().zip(hiding.iter().copied()) {
            let Some(group) = closed else {
                // A weight of an op that is shown leaves its closed group.
                while levels[node_box.group] > depth {
                    node_box.group = groups[node_box.group].parent;
                }
                moved.push(boxes.len());
                boxes.push(node_box);
                continue;
            };
            let (number, count) = stand_ins.entry(group).or_insert((boxes.len(), 0));
            if *count == 0 {
                boxes.push(NodeBox::new(BoxKind::ClosedGroup, groups[group].parent, &groups[group].title));
            }
            *count += 1;
            boxes[*number].writes |= node_box.writes;
            boxes[*number].formula = format!("{count} node{}", if *count == 1 { "" } else { "s" });
            moved.push(*number);
        }
        let mut edges = Vec::<Edge>::new();
        let mut bundles = HashMap::default();
        for edge in all_edges {
            // A function of TensorFlow's waits for each read of a weight, which says nothing about the group.
            if edge.kind == EdgeKind::Control && of_weights.contains(&edge.from) && hiding[edge.from].is_some() {
                continue;
            }
            let (from, to) = (moved[edge.from], moved[edge.to]);
            if boxes[from].kind == BoxKind::ClosedGroup || boxes[to].kind == BoxKind::ClosedGroup {
                if from == to {
                    continue;
                }
                let first = *bundles.entry((from, to, edge.kind == EdgeKind::Control)).or_insert(edges.len());
                if let Some(bundle) = edges.get_mut(first) {
                    if bundle.label != edge.label {
                        bundle.label = "several".into();
                    }
                    continue;
                }
            }
            edges.push(Edge { from, to, ..edge });
        }
        Self { boxes, edges, groups }
    }

    /// The count of its boxes.
    pub fn boxes(&self) -> usize {
        self.boxes.len()
    }

    /// The levels of groups that it has open: the least depth at which [`Picture::cut`] changes nothing.
    pub fn depth(&self) -> usize {
        let levels = levels(&self.groups);
        self.boxes.iter().map(|node_box| levels[node_box.group]).max().unwrap_or(0)
    }

    /// About how much work Graphviz has with it: a unit for each box of its DOT, and for each rank that an edge spans.
    pub fn layout_size(&self) -> usize {
        dot::layout_size(self)
    }

    /// The content of a file.
    pub fn to_text(&self, format: Format) -> String {
        let mut text = String::new();
        let write = if format == Format::Dot { dot::write } else { graphml::write };
        // Writing to a string does not fail.
        _ = write(self, &mut text);
        text
    }

    /// Writes a file, which is replaced in one step.
    pub fn write_file(&self, path: impl AsRef<Path>, format: Format) -> Result<()> {
        crate::formats::write_file(path.as_ref(), self.to_text(format).as_bytes())
    }

    /// Each box that `is_shown`, inside the groups that hold any.
    fn walk(&self, is_shown: &dyn Fn(usize) -> bool) -> Vec<WalkEvent<'_>> {
        let mut contents = vec![Vec::new(); self.groups.len()];
        for number in (0..self.boxes.len()).filter(|&number| is_shown(number)) {
            contents[self.boxes[number].group].push(GroupMember::NodeBox(number));
        }
        for (number, group) in self.groups.iter().enumerate().skip(1).rev() {
            if !contents[number].is_empty() {
                contents[group.parent].push(GroupMember::Group(number));
            }
        }
        let mut events = Vec::new();
        let mut open = vec![(0, contents[0].iter())];
        while let Some((group, rest)) = open.last_mut() {
            match rest.next() {
                Some(&GroupMember::NodeBox(node_box)) => {
                    events.push(WalkEvent::NodeBox(node_box, &self.boxes[node_box]))
                }
                Some(&GroupMember::Group(inner)) => {
                    events.push(WalkEvent::Open(inner, &self.groups[inner], contents[inner].len()));
                    open.push((inner, contents[inner].iter()));
                }
                None => {
                    if *group > 0 {
                        events.push(WalkEvent::Close(&self.groups[*group], contents[*group].len()));
                    }
                    open.pop();
                }
            }
        }
        events
    }
}

/// A picture draws each call out, so it is within the state's limits on nodes and nesting as a plan is.
fn check_size(function: &Function) -> Result<()> {
    let most = limits::PICTURE_NODES;
    let nodes = function.inlined_size()?;
    ensure!(nodes <= most, Limit, "with each call drawn out the graph is past {most} nodes; choose fewer tensors");
    Ok(())
}

/// For each group, the levels that must be open to show what is in it.
fn levels(groups: &[Group]) -> Vec<usize> {
    let mut levels = vec![0];
    for group in &groups[1..] {
        levels.push(levels[group.parent] + usize::from(!group.is_default && !group.is_call_wrapper));
    }
    levels
}

/// For each box, the closed group that hides it. TensorFlow names an op's helpers `op/helper`, so an op also joins the
/// closed group of its own name beside it.
fn closed_groups(picture: &Picture, weights: &[weights::Weight], depth: usize) -> Vec<Option<usize>> {
    let Picture { groups, boxes, edges } = picture;
    let levels = levels(groups);
    let mut closed = Vec::<Option<usize>>::new();
    let mut titled = HashMap::default();
    for (number, group) in groups.iter().enumerate() {
        let is_outermost = levels[number] > depth && levels[group.parent] == depth;
        closed.push(if is_outermost { Some(number) } else { closed.get(group.parent).copied().flatten() });
        if is_outermost {
            titled.insert((group.parent, &*group.title), number);
        }
    }
    let namesake = |node_box: &NodeBox| {
        let parent = if groups[node_box.group].is_default { 0 } else { node_box.group };
        titled
            .get(&(parent, labels::last_part(&node_box.name)))
            .copied()
            .filter(|_| matches!(node_box.kind, BoxKind::Op { .. }))
    };
    let mut hiding = Vec::from_iter(boxes.iter().map(|node_box| closed[node_box.group].or_else(|| namesake(node_box))));
    for weight in weights {
        let user = |edge: &usize| hiding[edges[*edge].to];
        let first = user(&weight.uses[0]);
        if weight.uses.iter().all(|edge| user(edge) == first) {
            // Beside an op that is shown, its weight is shown too.
            weight.boxes.iter().for_each(|&number| hiding[number] = first);
        }
    }
    hiding
}

impl NodeBox {
    fn new(kind: BoxKind, group: usize, name: &str) -> Self {
        Self {
            kind,
            group,
            name: name.into(),
            label: name.into(),
            formula: String::new(),
            value: String::new(),
            is_identity: false,
            hands_on: false,
            writes: false,
            is_infix: false,
        }
    }
}

/// A user's text, with each character that a format gives a meaning to replaced. Control characters, which XML cannot
/// hold at all, are spelt out.
fn escape(text: &str, replacement: fn(char) -> Option<&'static str>) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match replacement(character) {
            Some(replacement) => escaped.push_str(replacement),
            None if character.is_control() || matches!(character, '\u{FFFE}' | '\u{FFFF}') => {
                _ = write!(escaped, "[U+{:04X}]", u32::from(character));
            }
            None => escaped.push(character),
        }
    }
    escaped
}
