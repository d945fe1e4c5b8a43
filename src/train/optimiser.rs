//! The optimisers, with TensorFlow 1's formulas.

use foldhash::HashSet;

use super::adjust::{Clip, initialise_if_unset};
use super::rows::RowGradient;
use super::{connected_gradients, in_scope};
use crate::builder::{Builder, Initialiser, TRAINABLE_VARIABLES, VARIABLES, Value, Variable, trainability};
use base::error::{Result, bail, ensure};
use graph::Attrs;

const ASK_FOR_LIST: &str = "pass the list of the variables to train";

/// How a gradient changes a variable. The constants of this type hold TensorFlow's defaults.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the fields have TensorFlow's names")]
pub enum Method {
    /// Steps against the gradient.
    GradientDescent,
    /// Steps against a decaying sum of the gradients.
    Momentum { momentum: f64, nesterov: bool },
    /// Steps against the gradients' running mean, divided by their running root mean square.
    Adam { beta1: f64, beta2: f64, epsilon: f64 },
    /// Divides by the root of the sum of all the squared gradients, which starts at `initial_accumulator`.
    Adagrad { initial_accumulator: f64 },
    /// Scales by the ratio of the running root mean squares of the steps and of the gradients.
    Adadelta { rho: f64, epsilon: f64 },
    /// Divides by the gradients' running root mean square, or by their deviation if it is `centred`.
    RmsProp { decay: f64, momentum: f64, epsilon: f64, centred: bool },
}

/// One input of a method's op, after the variable.
enum UpdateInput {
    /// A variable of the same shape, with its name and first value.
    Slot(&'static str, f64),
    /// A scalar variable that holds this number to the power of the step.
    Power(&'static str, f64),
    Number(f64),
    Rate,
    Gradient,
}

impl Method {
    /// Adam with its usual numbers.
    pub const ADAM: Self = Self::Adam { beta1: 0.9, beta2: 0.999, epsilon: 1e-8 };
    /// Adagrad with its usual number.
    pub const ADAGRAD: Self = Self::Adagrad { initial_accumulator: 0.1 };
    /// Adadelta with its usual numbers.
    pub const ADADELTA: Self = Self::Adadelta { rho: 0.95, epsilon: 1e-8 };
    /// RMSProp with its usual numbers.
    pub const RMS_PROP: Self = Self::RmsProp { decay: 0.9, momentum: 0.0, epsilon: 1e-10, centred: false };

    /// The same method with its usual numbers. Momentum, for which TensorFlow has none, is 0.9.
    pub(crate) fn with_defaults(self) -> Self {
        match self {
            Self::GradientDescent => self,
            Self::Momentum { nesterov, .. } => Self::Momentum { momentum: 0.9, nesterov },
            Self::Adam { .. } => Self::ADAM,
            Self::Adagrad { .. } => Self::ADAGRAD,
            Self::Adadelta { .. } => Self::ADADELTA,
            Self::RmsProp { .. } => Self::RMS_PROP,
        }
    }

    /// What its op is called after `Apply`, and the op's inputs.
    fn op(self) -> (&'static str, Vec<UpdateInput>) {
        use UpdateInput::{Gradient, Number, Power, Rate, Slot};
        match self {
            Self::GradientDescent => ("GradientDescent", vec![Rate, Gradient]),
            Self::Momentum { momentum, .. } => ("Momentum", vec![Slot("accum", 0.0), Rate, Gradient, Number(momentum)]),
            Self::Adam { beta1, beta2, epsilon } => {
                let mut inputs =
                    vec![Slot("m", 0.0), Slot("v", 0.0), Power("beta1_power", beta1), Power("beta2_power", beta2)];
                inputs.extend([Rate, Number(beta1), Number(beta2), Number(epsilon), Gradient]);
                ("Adam", inputs)
            }
            Self::Adagrad { initial_accumulator } => {
                ("Adagrad", vec![Slot("accum", initial_accumulator), Rate, Gradient])
            }
            Self::Adadelta { rho, epsilon } => (
                "Adadelta",
                vec![Slot("accum", 0.0), Slot("accum_update", 0.0), Rate, Number(rho), Number(epsilon), Gradient],
            ),
            Self::RmsProp { decay, momentum, epsilon, centred } => {
                let mut inputs = Vec::from_iter(centred.then_some(Slot("mg", 0.0)));
                inputs.extend([
                    Slot("ms", 1.0),
                    Slot("mom", 0.0),
                    Rate,
                    Number(decay),
                    Number(momentum),
                    Number(epsilon),
                    Gradient,
                ]);
                (if centred { "CenteredRMSProp" } else { "RMSProp" }, inputs)
            }
        }
    }

    fn check(self) -> Result<()> {
        let fraction = |x: f64| (0.0..=1.0).contains(&x);
        let size = |x: f64| x.is_finite() && x >= 0.0;
        let is_sound = match self {
            Self::GradientDescent => true,
            Self::Momentum { momentum, .. } => size(momentum),
            Self::Adam { beta1, beta2, epsilon } => {
                [beta1, beta2].iter().all(|x| (0.0..1.0).contains(x)) && size(epsilon)
            }
            Self::Adagrad { initial_accumulator } => size(initial_accumulator) && initial_accumulator > 0.0,
            Self::Adadelta { rho, epsilon } => fraction(rho) && size(epsilon),
            Self::RmsProp { decay, momentum, epsilon, .. } => fraction(decay) && size(momentum) && size(epsilon),
        };
        ensure!(is_sound, InvalidArgument, "a number of {self:?} is out of its range");
        Ok(())
    }
}

/// Adds the nodes of a training step.
///
/// What a method remembers lives in variables called `variable/Method/slot`, which are made and initialised on first
/// use, and saved like any other. Steps that train one variable by one method share them.
#[derive(Clone, Copy, Debug)]
pub struct Optimiser {
    /// The formula of the update.
    pub method: Method,
    /// The learning rate: a scalar of any float dtype.
    pub rate: Value,
    /// A limit that the gradients are brought within first.
    pub clip: Option<Clip>,
    /// An integer variable to which each step adds one, such as [`global_step`](super::global_step).
    pub step: Option<Value>,
}

impl Optimiser {
    /// One that neither clips nor counts.
    pub fn new(method: Method, rate: Value) -> Self {
        Self { method, rate, clip: None, step: None }
    }

    /// A node that moves `variables` one step towards a lower sum of `loss`. With none given, they are the trainable
    /// variables, which is an error if `loss` depends on one of which its file does not tell. Those that `loss` does not
    /// depend on are left alone.
    pub fn minimise(&self, b: &mut Builder<'_>, loss: Value, variables: &[Value]) -> Result<Value> {
        b.atomically(|b| {
            let (chosen, unknown) = if variables.is_empty() { trainable(b) } else { (variables.to_vec(), Vec::new()) };
            let found = in_scope(b, |b| connected_gradients(b, &[loss], &[&chosen[..], &unknown].concat(), &[]))?;
            if let Some((_, &variable)) = found[chosen.len()..].iter().zip(&unknown).find(|(found, _)| found.is_some())
            {
                let name = &b.look().node(variable)?.name;
                bail!(InvalidArgument, "nothing says whether variable \"{name}\" is trainable; {ASK_FOR_LIST}");
            }
            let pairs: Vec<_> = found.into_iter().zip(chosen).filter_map(|(found, x)| Some((found?, x))).collect();
            ensure!(
                !pairs.is_empty(),
                InvalidArgument,
                "{} depends on no variable to train; {ASK_FOR_LIST}",
                b.look().node(loss)?
            );
            self.update(b, &pairs, Some(loss))
        })
    }

    /// A node that applies each gradient to the variable beside it. All are computed before any variable changes.
    pub fn apply(&self, b: &mut Builder<'_>, pairs: &[(Value, Value)]) -> Result<Value> {
        self.update(b, pairs, None)
    }

    fn update(&self, b: &mut Builder<'_>, pairs: &[(Value, Value)], loss: Option<Value>) -> Result<Value> {
        self.check(b, pairs)?;
        let name = self.method.op().0;
        let writes = b.generated(|b| {
            b.name_scope(name, |b| {
                let mut gradients = pairs.iter().map(|pair| b.read(pair.0)).collect::<Result<Vec<_>>>()?;
                let mut ids = vec![None; pairs.len()];
                // A caller's own gradients stay whole, since they may be fed.
                for (number, &(_, variable)) in pairs.iter().enumerate().filter(|_| loss.is_some()) {
                    if let Some(touched) = self.touched_rows(b, gradients[number], variable)? {
                        gradients[number] = touched.rows;
                        ids[number] = Some(touched.ids);
                    }
                }
                if let Some(clip) = self.clip {
                    gradients = clip.apply(b, &gradients)?;
                }
                let rate = b.read(self.rate)?;
                // Unlike a control edge, this lets any of them be fed.
                let ready = b.call("IdentityN", &[&gradients[..], &[rate], loss.as_slice()].concat())?;
                let mut writes = Vec::new();
                for (number, &(_, variable)) in pairs.iter().enumerate() {
                    writes.extend(self.write(
                        b,
                        variable,
                        ready.output(number),
                        ids[number],
                        ready.output(pairs.len()),
                    )?);
                }
                let Some(step) = self.step else { return Ok(writes) };
                let one = b.like(step, 1.0)?;
                Ok(vec![b.after(&writes, |b| b.assign_add(step, one))?])
            })
        })?;
        b.after(&writes, |b| b.op_named("train", "NoOp", &[], Attrs::new()))
    }

    fn check(&self, b: &Builder<'_>, pairs: &[(Value, Value)]) -> Result<()> {
        self.method.check()?;
        let rate = b.ty(self.rate)?.read();
        ensure!(b.dtype(self.rate)?.is_float(), DType, "the learning rate is {rate}, not a float");
        ensure!(rate.shape.rank().is_none_or(|rank| rank == 0), Shape, "the learning rate is {rate}, not a scalar");
        ensure!(!pairs.is_empty(), InvalidArgument, "there are no variables to train");
        if let Some(step) = self.step {
            ensure!(b.ty(step)?.is_variable(), InvalidArgument, "the step, {}, is no variable", b.look().node(step)?);
        }
        let mut seen = HashSet::default();
        for &(gradient, variable) in pairs {
            let node = b.look().node(variable)?;
            let ty = b.ty(variable)?;
            let given = b.ty(gradient)?.read();
            ensure!(ty.is_variable(), InvalidArgument, "{node} is no variable");
            let is_new = seen.insert(variable);
            ensure!(is_new, InvalidArgument, "{node} is given twice");
            let held = ty.read();
            ensure!(held.dtype == given.dtype, DType, "{node} holds {held}, but its gradient is {given}");
            ensure!(
                held.shape.merge(&given.shape).is_some(),
                Shape,
                "{node} holds {held}, but its gradient is {given}"
            );
        }
        Ok(())
    }

    /// The only rows of a variable that a step changes, if it was only gathered from and a zero gradient moves nothing.
    fn touched_rows(&self, b: &mut Builder<'_>, gradient: Value, variable: Value) -> Result<Option<RowGradient>> {
        let is_linear = match self.method {
            Method::GradientDescent => self.clip.is_none(),
            Method::Adagrad { .. } => false,
            _ => return Ok(None),
        };
        match RowGradient::of(b, gradient, variable)? {
            Some(touched) if !is_linear => touched.merged(b).map(Some),
            touched => Ok(touched),
        }
    }

    /// The nodes that update one variable and its slots. With `ids`, the gradient is that of those rows.
    fn write(
        &self,
        b: &mut Builder<'_>,
        variable: Value,
        gradient: Value,
        ids: Option<Value>,
        rate: Value,
    ) -> Result<Vec<Value>> {
        let (name, wanted) = self.method.op();
        let variable = b.look().source(variable);
        let mut inputs = vec![variable];
        let mut powers = Vec::new();
        for input in wanted {
            inputs.push(match input {
                UpdateInput::Slot(own, first) => {
                    slot(b, variable, &format!("{name}/{own}"), &sizes(b, variable)?, first)?
                }
                UpdateInput::Power(own, base) => {
                    let power = slot(b, variable, &format!("{name}/{own}"), &[], base)?;
                    let now = b.read(power)?;
                    powers.push((power, now, base));
                    now
                }
                UpdateInput::Number(number) => b.like(variable, number)?,
                UpdateInput::Rate => b.dtype(variable).and_then(|dtype| b.cast(rate, dtype))?,
                UpdateInput::Gradient => gradient,
            });
        }
        let attrs = match self.method {
            Method::Momentum { nesterov, .. } => Attrs::new().with("use_nesterov", nesterov),
            _ => Attrs::new(),
        };
        let (kind, assign) = if b.ty(variable)?.is_ref { ("", "Assign") } else { ("Resource", "AssignVariableOp") };
        let update = match (ids, self.method) {
            (None, _) => b.op(&format!("{kind}Apply{name}"), &inputs, attrs)?,
            (Some(ids), Method::GradientDescent) => {
                let steps = b.call("Mul", &[gradient, inputs[1]])?;
                b.call(&format!("{kind}ScatterSub"), &[variable, ids, steps])?
            }
            (Some(ids), _) => b.op(&format!("{kind}SparseApply{name}"), &[&inputs[..], &[ids]].concat(), attrs)?,
        };
        let mut writes = vec![update];
        for (power, now, base) in powers {
            let next = b.like(variable, base).and_then(|base| b.call("Mul", &[now, base]))?;
            writes.push(b.after(&writes[..1], |b| b.call(assign, &[power, next]))?);
        }
        Ok(writes)
    }
}

/// The variables to train, and the imported ones of which nothing tells. All hold floats.
///
/// The first are the members of [`TRAINABLE_VARIABLES`], and those that were built as bare ops and are in no collection.
fn trainable(b: &Builder<'_>) -> (Vec<Value>, Vec<Value>) {
    let look = b.look();
    let model = b.look().model();
    let known = trainability(&model.graph, &model.collections);
    let is_unsorted =
        |&variable: &Value| look.node(variable).is_ok_and(|node| !known.contains_key(&*node.variable_key()));
    let is_float = |&variable: &Value| look.dtype(variable).is_ok_and(|dtype| dtype.real().is_float());
    let is_imported =
        |variable: &Value| model.imports.iter().any(|it| it.nodes.contains(&variable.port().node.index()));
    let unsorted = look.variables().into_iter().filter(is_unsorted).filter(is_float);
    let (unknown, built): (Vec<_>, Vec<_>) = unsorted.partition(is_imported);
    (look.collection(TRAINABLE_VARIABLES).into_iter().filter(is_float).chain(built).collect(), unknown)
}

/// A variable's shape, from its value if the graph does not tell.
fn sizes(b: &Builder<'_>, variable: Value) -> Result<Vec<usize>> {
    let node = b.look().node(variable)?;
    match (b.shape(variable)?.known(), b.values().get(&node.variable_key())) {
        (Some(sizes), _) => Ok(sizes.to_vec()),
        (None, Some(value)) => Ok(value.shape().to_vec()),
        (None, None) => bail!(Shape, "the shape of {node} is not known, and it has no value"),
    }
}

/// The variable `name` beside `owner`, and of its kind. If there is none, it is made with every element `first`.
fn slot(b: &mut Builder<'_>, owner: Value, name: &str, shape: &[usize], first: f64) -> Result<Value> {
    let name = format!("{}/{name}", b.look().node(owner)?.name);
    let dtype = b.dtype(owner)?;
    if let Some(found) = b.look().find(&name) {
        ensure!(b.ty(found)?.is_variable(), AlreadyExists, "the name of a slot is taken by {}", b.look().node(found)?);
        return Ok(found);
    }
    let is_ref = b.ty(owner)?.is_ref;
    b.outside(|b| {
        let slot = if is_ref {
            let attrs = Attrs::new().with("dtype", dtype).with("shape", base::tensor::PartialShape::from(shape));
            let variable = b.op_named(&name, "VariableV2", &[], attrs)?;
            let initial = b.fill(dtype, shape, first)?;
            b.op_named(&format!("{name}/Assign"), "Assign", &[variable, initial], Attrs::new())?;
            b.collect(VARIABLES, variable)?;
            variable
        } else {
            b.variable(&name, Variable::new(dtype, shape).initialiser(Initialiser::Fill(first)).trainable(false))?
        };
        initialise_if_unset(b, slot)?;
        Ok(slot)
    })
}
