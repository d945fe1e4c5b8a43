//! Closures whose outputs have sizes that the data decides.

use base::error::Result;
use base::tensor::DType;
use ir::{Builder, Kernel, Size, Ty, Val, Vals};

/// What stands, in the types given to [`finding`], for the closure's own size number `number`.
pub fn found(number: usize) -> Size {
    -Size::from(number + 1)
}

fn number_of(size: Size) -> Option<usize> {
    usize::try_from(-size.known()? - 1).ok()
}

/// As [`Builder::kernel`], with types that may hold [`found`] sizes, which the run measures. The first of those are at
/// most `bounds`. The closure makes such an output with `sized_output`.
pub fn finding(b: &mut Builder, kernel: Kernel, inputs: &[Val], types: &[Ty], bounds: &[Size]) -> Result<Vals> {
    let is_open = |ty: &Ty| ty.sizes().iter().any(|&size| number_of(size).is_some());
    let declared: Vec<Ty> = types.iter().map(|ty| if is_open(ty) { Ty::Any } else { ty.clone() }).collect();
    let mut outputs = b.kernel(kernel, inputs, &declared)?;
    let mut measured = foldhash::HashMap::default();
    for (output, ty) in outputs.iter_mut().zip(types) {
        let (Ty::Tensor(dtype, shape), false) = (ty, b.is_fixed(*output)) else { continue };
        let size = |&size: &Size| number_of(size).map_or(Some(size), |number| measured.get(&number).copied());
        *output = b.typed(*output, *dtype, &shape.iter().map(size).collect::<Vec<_>>())?;
        for (&asked, size) in shape.iter().zip(b.sizes(*output)) {
            let Some(number) = number_of(asked) else { continue };
            measured.insert(number, size);
            bounds.get(number).into_iter().for_each(|&most| b.bound(size, most));
        }
    }
    Ok(outputs)
}

/// The types of a sparse tensor's components, for [`finding`].
pub fn sparse_types(dtype: DType, rank: usize) -> [Ty; 3] {
    [Ty::tensor(DType::I64, &[found(0), rank.into()]), Ty::tensor(dtype, &[found(0)]), Ty::tensor(DType::I64, &[rank])]
}
