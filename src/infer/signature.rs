//! What an op's signature says about a node's dtypes, and the attributes that follow from them.

use smallvec::SmallVec;

use super::Type;
use base::error::{Result, bail, ensure};
use base::tensor::DType;
use graph::{ArgDef, ArgType, Attr, Attrs, OpSignature};

/// Each argument with its count of tensors.
type ArgCounts<'s> = SmallVec<[(&'s ArgDef, usize); 4]>;

/// Divides `total` tensors among `args`. Those whose length no attribute gives take equal parts of what is left.
fn counted<'s>(signature: &OpSignature, args: &'s [ArgDef], attrs: &Attrs, total: usize) -> Result<ArgCounts<'s>> {
    let lens = args.iter().map(|arg| signature.arg_len(arg, attrs)).collect::<Result<SmallVec<[_; 4]>>>()?;
    let given = lens.iter().flatten().sum::<usize>();
    let open = lens.iter().filter(|len| len.is_none()).count();
    let each = total.saturating_sub(given).checked_div(open).unwrap_or(0);
    ensure!(given + each * open == total, Graph, "{total} tensors do not fit its arguments and attributes");
    Ok(args.iter().zip(lens).map(|(arg, len)| (arg, len.unwrap_or(each))).collect())
}

/// The argument that each of `count` inputs belongs to.
pub fn arguments<'s>(signature: &'s OpSignature, attrs: &Attrs, count: usize) -> Result<SmallVec<[&'s ArgDef; 4]>> {
    signature.check_input_count(count)?;
    let counted = counted(signature, &signature.inputs, attrs, count)?;
    Ok(counted.into_iter().flat_map(|(arg, len)| std::iter::repeat_n(arg, len)).collect())
}

/// Sets the counts and dtypes that the inputs imply, and fails if they contradict each other or the attributes.
pub fn complete_inputs(signature: &OpSignature, attrs: &mut Attrs, mut inputs: &[Type]) -> Result<()> {
    for (arg, len) in counted(signature, &signature.inputs, attrs, inputs.len())? {
        let own = inputs.split_off(..len).unwrap_or_default();
        if let Some(count) = arg.count {
            attrs.set(count, len as i64);
        }
        if let (ArgType::List(name), Some(dtypes)) = (arg.dtype, dtypes(own)) {
            let fits = attrs.get(name).is_none_or(|given| *given == dtypes);
            ensure!(fits, DType, "attribute \"{name}\" does not list the dtypes of \"{}\"", arg.name);
            attrs.set(name, dtypes);
        }
        for dtype in own.iter().filter_map(|ty| ty.dtype) {
            let want = match arg.dtype {
                ArgType::Fixed(want) => want,
                ArgType::List(_) => continue,
                ArgType::Attr(name) => match attrs.get(name) {
                    Some(&Attr::Type(want)) => want,
                    Some(_) => bail!(InvalidArgument, "attribute \"{name}\" is not a dtype"),
                    None => {
                        attrs.set(name, dtype);
                        continue;
                    }
                },
            };
            ensure!(want == dtype, DType, "input \"{}\" is {dtype}, but must be {want}", arg.name);
        }
    }
    Ok(())
}

/// Sets the dtypes that only the outputs tell, and a scope's `output_shapes`.
pub fn complete_outputs(signature: &OpSignature, attrs: &mut Attrs, outputs: &[Type]) -> Result<()> {
    let mut rest = outputs;
    for (arg, len) in counted(signature, &signature.outputs, attrs, outputs.len())? {
        let own = rest.split_off(..len).unwrap_or_default();
        let (name, value) = match arg.dtype {
            ArgType::Fixed(_) => continue,
            ArgType::Attr(name) => (name, own.first().and_then(|ty| ty.dtype).map(Attr::Type)),
            ArgType::List(name) => (name, dtypes(own)),
        };
        if let (None, Some(value)) = (attrs.get(name), value) {
            attrs.set(name, value);
        }
    }
    if attrs.get("output_shapes").is_none() && signature.attrs.iter().any(|attr| attr.name == "output_shapes") {
        attrs.set("output_shapes", outputs.iter().map(|ty| ty.shape.clone()).collect::<Vec<_>>());
    }
    Ok(())
}

fn dtypes(types: &[Type]) -> Option<Attr> {
    types.iter().map(|ty| ty.dtype.map(Attr::Type)).collect::<Option<_>>().map(Attr::List)
}

/// The outputs with only their dtypes, as the attributes, the inputs or the defaults give them.
pub fn declared(signature: &OpSignature, attrs: &Attrs, inputs: &[Type]) -> Result<Vec<Type>> {
    let mut attrs = attrs.clone();
    // A file may hold a node whose inputs contradict it. Its attributes then stand.
    _ = complete_inputs(signature, &mut attrs, inputs);
    let count = signature.output_count(&attrs, inputs.len())?;
    let dtype = |attr: Option<&Attr>| if let Some(&Attr::Type(dtype)) = attr { Some(dtype) } else { None };
    let mut outputs = Vec::with_capacity(count);
    for (arg, len) in counted(signature, &signature.outputs, &attrs, count)? {
        outputs.extend((0..len).map(|position| {
            let dtype: Option<DType> = match arg.dtype {
                ArgType::Fixed(dtype) => Some(dtype),
                ArgType::Attr(name) => dtype(signature.attr(&attrs, name)),
                ArgType::List(name) => match attrs.get(name) {
                    Some(Attr::List(list)) => dtype(list.get(position)),
                    _ => None,
                },
            };
            Type { dtype, is_ref: arg.is_ref, ..Type::default() }
        }));
    }
    Ok(outputs)
}
