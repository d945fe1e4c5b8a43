//! While. The forward loop writes each kept value to a list, and a second loop reads the lists from their ends.

use std::sync::Arc;

use super::halves::{Halves, Need};
use super::joint::{GradientRequest, JointFunction};
use super::{append, check_replaceable, earlier, function, install, trips};
use crate::builder::{Builder, Value};
use crate::infer::Type;
use crate::train::copies::passed_on;
use crate::train::formula::{formula, shape, zeros};
use crate::train::site::{Gradients, RuleSite};
use base::error::{Result, ensure};
use base::tensor::{DType, Tensor};
use graph::{Attr, Attrs, Function, Node, Port};

pub fn gradient(b: &mut Builder<'_>, site: &mut RuleSite<'_>) -> Result<Gradients> {
    check_replaceable(b, site)?;
    let (cond, body) = (function(&site.node, "cond")?, function(&site.node, "body")?);
    let mut types = b.look().output_types(site.value)?.to_vec();
    let fits = [types.len(), cond.params.len()] == [site.inputs.len(); 2];
    ensure!(fits, Graph, "the body and the condition must take all {} variables", site.inputs.len());
    for (k, ty) in types.iter_mut().enumerate() {
        if passed_on(&site.node, k).is_some() {
            *ty = b.ty(site.inputs[k])?;
        }
    }
    let seeded = site.seeds.iter().map(Option::is_some).collect();
    let request =
        GradientRequest { pass: site.pass, args: &types, results: &types, wanted: &site.wanted, seeded, is_loop: true };
    let mut joint = JointFunction::new(b, body, &request)?;
    if joint.sources.is_empty() {
        return Ok(Vec::new());
    }
    let products = defer_products(&mut joint)?;
    let halves = Halves::new(&mut joint)?;
    let (node, known_count) = earlier(b, site, |b| {
        let count = trips::count(b, cond, &mut joint, site.inputs)?;
        Ok((recording(b, site, &halves, count)?, count))
    })?;
    let reads = install(b, site, node, site.inputs, &halves.needs)?;
    let count = known_count.unwrap_or(site.value.output(types.len()));

    let sources: Vec<usize> = joint.sources.iter().map(|source| source.0).collect();
    let mut starts = vec![b.scalar(0i32)?];
    for &k in &sources {
        let last = if joint.is_invariant(k) { site.inputs[k] } else { site.value.output(k) };
        starts.push(site.seeds[k].map_or_else(|| zeros(b, last), Ok)?);
    }
    let reverse = Reverse { site, halves: &halves, sources: &sources, products: &products, reads: &reads, count };
    let (sums, factors) = reverse.build(b, starts, &types)?;
    let mut gradients = vec![None; types.len()];
    for (&k, sum) in sources.iter().zip(sums) {
        gradients[k] = Some(sum);
    }
    for (k, lists) in products.into_iter().zip(factors.chunks(2)) {
        let text = "MatMul(TensorListConcatV2(a, [-1, item(sizes, 0)], [], element_dtype=dtype(sum)),
            TensorListConcatV2(b, [-1, item(sizes, 1)], [], element_dtype=dtype(sum)), transpose_a=true) + sum";
        let sizes = shape(b, site.inputs[k])?;
        if let Some(sum) = &mut gradients[k] {
            *sum = formula(b, text, &[("a", lists[0]), ("b", lists[1]), ("sizes", sizes), ("sum", *sum)])?;
        }
    }
    Ok(gradients)
}

/// Takes the terms `MatMul(a, b, transpose_a=true)` out of the running sums of the variables that pass through. Summed
/// over the trips, such a term is one product of all the rows of `a` and of `b`, which is far faster.
///
/// Each `a` and `b` becomes a further result. It gives the variable of each term.
fn defer_products(joint: &mut JointFunction) -> Result<Vec<usize>> {
    let mut owners = Vec::new();
    for (number, (k, _)) in joint.sources.clone().into_iter().enumerate() {
        let is_invariant = joint.is_invariant(k);
        let at = joint.results + number;
        let function = &mut joint.function;
        let sum = function.graph.shared(function.results[at].node).clone();
        if !is_invariant || &*sum.op != "AddN" || !sum.inputs.contains(&function.params[joint.args + k].output(0)) {
            continue;
        }
        let (products, others): (Vec<Port>, Vec<Port>) = sum.inputs.iter().partition(|term| {
            let node = &function.graph[term.node];
            let is_set = |name| node.attrs.get(name) == Some(&Attr::Bool(true));
            &*node.op == "MatMul" && is_set("transpose_a") && !is_set("transpose_b")
        });
        for product in products {
            function.results.extend(&function.graph[product.node].inputs);
            owners.push(k);
        }
        function.results[at] =
            if let [only] = others[..] { only } else { append(function, "AddN", &others, Attrs::new())? };
    }
    Ok(owners)
}

/// What is known of a type's shape, as a list's `element_shape`.
fn item_shape(b: &mut Builder<'_>, ty: &Type) -> Result<Value> {
    let sizes =
        ty.shape.sizes().and_then(|sizes| sizes.iter().map(|&size| size.try_into().ok()).collect::<Option<Vec<i32>>>());
    match sizes {
        Some(sizes) => b.vector(&sizes),
        None => b.scalar(-1i32),
    }
}

fn item_dtype(ty: &Type) -> Attrs {
    Attrs::new().with("element_dtype", ty.dtype.unwrap_or(DType::Variant))
}

/// The forward loop with more variables: the number of the trip, then a list for each kept value. With a known `count`
/// of trips the lists have their length from the start, so the compiler can make them the rows of tensors.
fn recording(b: &mut Builder<'_>, site: &RuleSite<'_>, halves: &Halves, count: Option<Value>) -> Result<Node> {
    let mut node = Node::clone(&site.node);
    let mut cond = Function::clone(function(&node, "cond")?);
    let mut body = halves.forward.clone();
    let mut add_variable = |body: &mut Function, first: Value, dtype: DType| {
        node.inputs.push(first.port());
        let param = |function: &mut Function| {
            let name = function.graph.unique_name("kept");
            function.add_param(&name, Attrs::new().with("T", dtype))
        };
        param(&mut cond)?;
        param(body)
    };
    let trip = add_variable(&mut body, b.scalar(0i32)?, DType::I32)?;
    let one = append(&mut body, "Const", &[], Attrs::of_constant(Tensor::scalar(1i32)?))?;
    let next = append(&mut body, "AddV2", &[trip, one], Attrs::new().with("T", DType::I32))?;
    body.results.push(next);
    for (value, ty) in &halves.kept {
        let inputs = [item_shape(b, ty)?, count.map_or_else(|| b.scalar(-1i32), Ok)?];
        let empty =
            b.op(if count.is_some() { "TensorListReserve" } else { "EmptyTensorList" }, &inputs, item_dtype(ty))?;
        let list = add_variable(&mut body, empty, DType::Variant)?;
        let longer = match count {
            Some(_) => append(&mut body, "TensorListSetItem", &[list, trip, *value], item_dtype(ty))?,
            None => append(&mut body, "TensorListPushBack", &[list, *value], item_dtype(ty))?,
        };
        body.results.push(longer);
    }
    node.attrs.set("cond", Arc::new(cond));
    node.attrs.set("body", Arc::new(body.pruned()?));
    Ok(node)
}

/// The backward loop.
struct Reverse<'a> {
    site: &'a RuleSite<'a>,
    halves: &'a Halves,
    /// The forward variables whose gradients it carries.
    sources: &'a [usize],
    /// The forward variable of each deferred product.
    products: &'a [usize],
    reads: &'a [Value],
    count: Value,
}

impl Reverse<'_> {
    fn list(&self, kept: usize) -> Value {
        self.site.value.output(self.site.inputs.len() + 1 + kept)
    }

    /// Adds the loop on `starts`: a counter, then the gradients. It gives the last gradients, and a list for each
    /// factor of a deferred product.
    fn build(&self, b: &mut Builder<'_>, mut starts: Vec<Value>, forward: &[Type]) -> Result<(Vec<Value>, Vec<Value>)> {
        let backward = &self.halves.backward;
        let sums = self.sources.len();
        let mut types = vec![b.ty(starts[0])?.varying()];
        types.extend(self.sources.iter().map(|&k| forward[k].read().varying()));
        // A factor that the forward loop keeps has its list already.
        let kept = |port: &Port| match backward.params.binary_search(&port.node).map(|param| self.halves.needs[param]) {
            Ok(Need::Kept(number)) => Some(self.list(number)),
            _ => None,
        };
        let factors: Vec<Option<Value>> = backward.results[sums..].iter().map(kept).collect();
        for number in (0..factors.len()).filter(|&number| factors[number].is_none()) {
            let ty = Type { dtype: forward[self.products[number / 2]].read().dtype, ..Type::default() };
            let inputs = [item_shape(b, &ty)?, self.count];
            let list = b.op("TensorListReserve", &inputs, item_dtype(&ty))?;
            starts.push(list);
            types.push(b.ty(list)?);
        }
        let last = formula(b, "count - 1", &[("count", self.count)])?;
        let body = |b: &mut Builder<'_>, variables: &[Value]| {
            let trip = b.call("Sub", &[last, variables[0]])?;
            let args = self.halves.needs.iter().map(|&need| self.value(b, need, trip, &variables[1..]));
            let args = args.collect::<Result<Vec<_>>>()?;
            let results = b.inline(backward, &args)?.1;
            let mut next = vec![formula(b, "done + 1", &[("done", variables[0])])?];
            next.extend(&results[..sums]);
            for (&factor, _) in results[sums..].iter().zip(&factors).filter(|(_, list)| list.is_none()) {
                next.push(b.call("TensorListSetItem", &[variables[next.len()], trip, factor])?);
            }
            Ok(next)
        };
        let ends =
            b.while_loop_typed(&starts, &types, |b, variables| b.call("Less", &[variables[0], self.count]), body)?;
        let mut written = ends[1 + sums..].iter().copied();
        Ok((ends[1..=sums].into(), factors.into_iter().filter_map(|list| list.or_else(|| written.next())).collect()))
    }

    /// What the backward half needs for the forward trip of this number.
    fn value(&self, b: &mut Builder<'_>, need: Need, trip: Value, gradients: &[Value]) -> Result<Value> {
        match need {
            Need::Seed(k) => Ok(gradients[self.sources.partition_point(|&source| source < k)]),
            Need::Input(k) => Ok(self.site.inputs[k]),
            Need::Read(k) => Ok(self.reads[k]),
            Need::Counter(k, step) => {
                let first = self.site.inputs[k];
                let step = b.scalar(step)?;
                let names = [("first", first), ("trip", trip), ("step", step)];
                formula(b, "first + like(trip, first) * like(step, first)", &names)
            }
            Need::Kept(number) => {
                let ty = &self.halves.kept[number].1;
                let inputs = [self.list(number), trip, item_shape(b, ty)?];
                b.op("TensorListGetItem", &inputs, item_dtype(ty))
            }
        }
    }
}
