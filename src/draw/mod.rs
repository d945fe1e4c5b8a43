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

mod dot;
mod graphml;
mod sketch;
mod values;
mod words;

use std::fmt::Write;
use std::path::Path;

use foldhash::HashMap;

use crate::infer::{Type, Types};
use crate::state::{self, Source, State};
use base::error::Result;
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
    boxes: Vec<Item>,
    edges: Vec<Edge>,
    /// Each comes after its parent. The first is the whole picture.
    groups: Vec<Group>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Sink,
    Op { generated: bool },
    Variable,
    Input,
    Constant { generated: bool },
    ClosedGroup,
}

impl Role {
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
struct Item {
    role: Role,
    group: usize,
    name: String,
    label: String,
    formula: String,
    value: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    FirstInput,
    OtherInput,
    Control,
    /// Carries a loop variable's next value.
    Back,
}

impl Link {
    fn colour_and_line(self) -> (&'static str, &'static str) {
        match self {
            Self::FirstInput => ("#FF0000", "solid"),
            Self::OtherInput => ("#0000FF", "solid"),
            Self::Control => ("#808080", "dashed"),
            Self::Back => ("#008000", "solid"),
        }
    }
}

#[derive(Clone)]
struct Edge {
    from: usize,
    to: usize,
    link: Link,
    label: String,
}

#[derive(Clone, Default)]
struct Group {
    title: String,
    parent: usize,
    depth: usize,
    /// Whether it only gathers the nodes that have no scope.
    is_default: bool,
}

/// One part of a walk through the groups. A group comes with the count of the boxes and groups right inside it.
enum Part<'a> {
    Open(usize, &'a Group, usize),
    Item(usize, &'a Item),
    Close(&'a Group, usize),
}

impl Picture {
    /// The tensors or nodes named in `fetches` and all that they need, as written. With none, the whole named graph.
    pub fn of_graph(state: &State, fetches: &[&str]) -> Result<Self> {
        let (_entered, graph) = (state.enter(), state.model().graph.clone());
        let results = fetches.iter().map(|name| state::find_tensor(&graph, name, false)).collect::<Result<_>>()?;
        let effects = graph.iter().map(|(id, _)| id).filter(|_| fetches.is_empty()).collect();
        sketch::sketch(&Function { graph, results, effects, ..Function::default() }, Types::new(), &HashMap::default())
    }

    /// What a plan of `source` computes from this many inputs. TensorFlow 1's control flow shows as loops and branches.
    pub fn of_source(state: &State, source: &dyn Source, inputs: usize) -> Result<Self> {
        let _entered = state.enter();
        let function = graph::structure(source.function(&state.model(), inputs)?)?;
        sketch::sketch(&function, Types::new(), &HashMap::default())
    }

    /// As [`Picture::of_source`], with the values that a run on `inputs` gives the tensors outside loops and branches.
    /// The run changes no variable.
    pub fn of_run(state: &State, source: &dyn Source, inputs: &[TensorView<'_>]) -> Result<Self> {
        let _entered = state.enter();
        let function = graph::structure(source.function(&state.model(), inputs.len())?)?;
        let args: Vec<Type> = inputs.iter().map(|input| Type::new(input.dtype(), input.shape().into())).collect();
        let values = values::record(state, &function, &args, inputs)?;
        sketch::sketch(&function, Types::of_function(&function, &args), &values)
    }

    /// Keeps `depth` levels of groups open, and shows each group below them as one box.
    #[must_use]
    pub fn cut(self, depth: usize) -> Self {
        let Self { boxes: all, edges: links, groups } = self;
        let homes = closed_groups(&groups, &all, depth);
        let (mut boxes, mut moved, mut stand_ins) = (Vec::new(), Vec::new(), HashMap::default());
        for (item, closed) in all.into_iter().zip(homes) {
            let Some(group) = closed else {
                moved.push(boxes.len());
                boxes.push(item);
                continue;
            };
            let (number, count) = stand_ins.entry(group).or_insert((boxes.len(), 0));
            if *count == 0 {
                boxes.push(Item::new(Role::ClosedGroup, groups[group].parent, &groups[group].title));
            }
            *count += 1;
            boxes[*number].formula = format!("{count} node{}", if *count == 1 { "" } else { "s" });
            moved.push(*number);
        }
        let (mut edges, mut bundles) = (Vec::<Edge>::new(), HashMap::default());
        for edge in links {
            let (from, to) = (moved[edge.from], moved[edge.to]);
            if boxes[from].role == Role::ClosedGroup || boxes[to].role == Role::ClosedGroup {
                if from == to {
                    continue;
                }
                let first = *bundles.entry((from, to, edge.link == Link::Control)).or_insert(edges.len());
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
    fn parts(&self, is_shown: &dyn Fn(usize) -> bool) -> Vec<Part<'_>> {
        let mut contents = vec![Vec::new(); self.groups.len()];
        for number in (0..self.boxes.len()).filter(|&number| is_shown(number)) {
            contents[self.boxes[number].group].push(Ok(number));
        }
        for (number, group) in self.groups.iter().enumerate().skip(1).rev() {
            if !contents[number].is_empty() {
                contents[group.parent].push(Err(number));
            }
        }
        let (mut parts, mut open) = (Vec::new(), vec![(0, contents[0].iter())]);
        while let Some((group, rest)) = open.last_mut() {
            match rest.next() {
                Some(&Ok(item)) => parts.push(Part::Item(item, &self.boxes[item])),
                Some(&Err(inner)) => {
                    parts.push(Part::Open(inner, &self.groups[inner], contents[inner].len()));
                    open.push((inner, contents[inner].iter()));
                }
                None => {
                    parts.extend((*group > 0).then(|| Part::Close(&self.groups[*group], contents[*group].len())));
                    open.pop();
                }
            }
        }
        parts
    }
}

/// For each box, the closed group that hides it. TensorFlow names an op's helpers `op/helper`, so an op also joins the
/// closed group of its own name beside it.
fn closed_groups(groups: &[Group], boxes: &[Item], depth: usize) -> Vec<Option<usize>> {
    let (mut closed, mut titled) = (Vec::<Option<usize>>::new(), HashMap::default());
    for (number, group) in groups.iter().enumerate() {
        let is_outermost = group.depth == depth.saturating_add(1) && !group.is_default;
        closed.push(if is_outermost { Some(number) } else { closed.get(group.parent).copied().flatten() });
        titled.extend(is_outermost.then_some(((group.parent, &*group.title), number)));
    }
    let namesake = |item: &Item| {
        let parent = if groups[item.group].is_default { 0 } else { item.group };
        titled.get(&(parent, words::last_part(&item.name))).copied().filter(|_| matches!(item.role, Role::Op { .. }))
    };
    boxes.iter().map(|item| closed[item.group].or_else(|| namesake(item))).collect()
}

impl Item {
    fn new(role: Role, group: usize, name: &str) -> Self {
        Self { role, group, name: name.into(), label: name.into(), formula: String::new(), value: String::new() }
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
