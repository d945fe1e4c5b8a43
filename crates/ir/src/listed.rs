//! Small tensors whose elements are sizes, so that a graph's arithmetic on shapes folds away even when they vary.

use kernels::{Func, Reducer};
use runtime::Interval;

use super::symbols::check_shape;
use super::{
    Builder, Condition, Kernel, Op, Prim, Size, Sizes, SymbolicLayout, ToSizes, Ty, Val, Vals, numbers, product,
};
use base::error::{Result, ensure};
use base::limits;
use base::tensor::{DType, Tensor};

/// The most elements of such a tensor: the paddings of the highest rank.
const MOST_LISTED: usize = 2 * limits::RANK;

/// The integers that a dtype holds exactly.
fn exact_range(dtype: DType) -> Option<Interval> {
    let most = match dtype {
        DType::I64 => return Some(Interval::ALL),
        DType::I32 => i32::MAX.into(),
        DType::F32 => 1 << f32::MANTISSA_DIGITS,
        DType::F64 => 1 << f64::MANTISSA_DIGITS,
        _ => return None,
    };
    Some(Interval::new(-most, most))
}

/// Whether `dtype` holds the size. A measured one is trusted if it typically does with room to spare: the run checks it
/// only where it is stored.
fn fits(dtype: DType, size: Size) -> bool {
    let Some(range) = exact_range(dtype) else { return false };
    let is_within = |bound: Condition| bound.decide().unwrap_or(size.estimate().abs() < range.high >> 8);
    range == Interval::ALL || is_within(size.at_least(range.low)) && is_within(size.at_most(range.high))
}

/// `func` of sizes that stand for elements of `dtype`, if it is a size. A truth is 0 or 1.
fn apply(func: Func, dtype: DType, args: &[Size]) -> Option<Size> {
    let truth = |condition: Condition| condition.decide().map(|holds| i64::from(holds).into());
    let is_natural = |size: Size| size.at_least(0).decide() == Some(true);
    let is_positive = |size: Size| size.at_least(1).decide() == Some(true);
    Some(match (func, args) {
        (Func::Cast | Func::Floor | Func::Ceil | Func::Round, &[x]) => x,
        (Func::Neg, &[x]) => -x,
        (Func::Abs, &[x]) => x.max(-x),
        (Func::Add, &[x, y]) => x + y,
        (Func::Sub, &[x, y]) => x - y,
        (Func::Mul, &[x, y]) => x * y,
        (Func::Minimum, &[x, y]) => x.min(y),
        (Func::Maximum, &[x, y]) => x.max(y),
        (Func::FloorDiv, &[x, y]) if is_positive(y) => x.floor_div(y),
        (Func::FloorMod, &[x, y]) if is_positive(y) => x.modulo(y),
        (Func::Div, &[x, y]) if dtype.is_integer() && is_positive(y) && is_natural(x) => x.floor_div(y),
        (Func::TruncateMod, &[x, y]) if is_positive(y) && is_natural(x) => x.modulo(y),
        (Func::Equal, &[x, y]) => truth(x.equals(y))?,
        (Func::NotEqual, &[x, y]) => truth(x.differs_from(y))?,
        (Func::Less, &[x, y]) => truth(x.below(y))?,
        (Func::LessEqual, &[x, y]) => truth(x.at_most(y))?,
        _ => return None,
    })
}

impl Builder {
    /// A tensor with these elements: a constant if they are all numbers.
    pub fn listed(&mut self, dtype: DType, shape: &[usize], elements: &[Size]) -> Result<Val> {
        if let Some(numbers) = elements.iter().map(|size| size.known()).collect::<Option<Vec<i64>>>() {
            return self.integers(dtype, shape, &numbers);
        }
        if exact_range(dtype).is_none() {
            let wide = self.listed(DType::I64, shape, elements)?;
            return self.cast(wide, dtype);
        }
        let key = (Ty::tensor(dtype, shape), Sizes::from_slice(elements));
        if let Some(&known) = self.lists.get(&key).filter(|&&known| self.is_visible(known)) {
            return Ok(known);
        }
        let value = self.emit(Op::Listed(key.1.clone()), &[], std::slice::from_ref(&key.0))?[0];
        self.lists.insert(key, value);
        Ok(value)
    }

    /// A scalar of any real dtype with this value.
    pub fn sized_scalar(&mut self, dtype: DType, size: Size) -> Result<Val> {
        if let Some(number) = size.known().and_then(|number| i32::try_from(number).ok()) {
            return self.scalar(dtype, number.into());
        }
        let wide = self.listed(DType::I64, &[], &[size])?;
        self.cast(wide, dtype)
    }

    /// The integers from 0 to `len`, which is left out.
    pub fn iota(&mut self, dtype: DType, len: Size) -> Result<Val> {
        let count = Kernel::new(|io| {
            io.output::<i64>()?.iter_mut().zip(0..).for_each(|(out, number)| *out = number);
            Ok(())
        });
        let count = Kernel { counts: true, ..count };
        let wide = match len.is_known() && self.may_fold(&[], (len * size_of::<i64>()).number()) {
            true => self.fold_kernel(&count, &[], &[Ty::tensor(DType::I64, &[len])])?[0],
            false => self.kernel1(count, &[], DType::I64, &[len])?,
        };
        let numbers = self.cast(wide, dtype)?;
        self.iotas.insert(numbers);
        Ok(numbers)
    }

    /// Whether a value is known to have the elements that [`Builder::iota`] gives.
    pub fn is_iota(&mut self, value: Val, len: Size) -> Result<bool> {
        if !self.is_fixed(value) || self.count(value) != len {
            return Ok(false);
        }
        let is_made = self.whole(value).is_some_and(|base| self.iotas.contains(&base));
        Ok(is_made || self.is_const(value) && self.ints(value)?.into_iter().eq(0..len.get()))
    }

    fn is_listed(&self, value: Val) -> bool {
        self.producer(value).is_some_and(|inst| matches!(inst.op, Op::Listed(_)))
    }

    fn is_small(&self, value: Val) -> bool {
        self.is_fixed(value) && !self.is_ranged(value) && self.len(value) <= MOST_LISTED
    }

    /// Whether [`Builder::sizes_in`] gives formulas of the sizes that there are, and measures nothing.
    pub fn is_static(&self, value: Val) -> bool {
        self.is_const(value) || self.is_listed(value)
    }

    /// The elements of a small tensor that is listed, or a constant with whole numbers.
    pub fn elements(&mut self, value: Val) -> Result<Option<Sizes>> {
        if let Some(Op::Listed(sizes)) = self.producer(value).map(|inst| &inst.op) {
            return Ok(Some(sizes.clone()));
        }
        let Some(range) = exact_range(self.dtype(value)).filter(|_| self.is_const(value) && self.is_small(value))
        else {
            return Ok(None);
        };
        let tensor = self.tensor(value)?;
        let integers = if tensor.dtype().is_integer() {
            tensor.view().to_i64s()?
        } else {
            let floats = tensor.view().to_f64s()?;
            if !floats.iter().all(|&x| x.fract() == 0.0 && range.contains(x as i64)) {
                return Ok(None);
            }
            floats.into_iter().map(|x| x as i64).collect()
        };
        Ok(integers
            .iter()
            .map(|&integer| Some(Size::from(integer)).filter(|size| size.known() == Some(integer)))
            .collect())
    }

    /// The elements of a tensor of integers, which decide a shape. Those that only the run knows are measured.
    pub fn sizes_in(&mut self, value: Val) -> Result<Sizes> {
        if self.is_listed(value) && self.dtype(value).is_integer() {
            return Ok(self.elements(value)?.unwrap_or_default());
        }
        if self.is_const(value) || !self.measures || !self.dtype(value).is_integer() || self.len(value) > MOST_LISTED {
            return Ok(self.ints(value)?.into_iter().map(Size::from).collect());
        }
        let flat = self.reshape(value, &[self.len(value)])?;
        let mut sizes = Sizes::new();
        for position in 0..self.len(flat) {
            let element = self.pick(flat, 0, position)?;
            sizes.push(if self.is_static(element) {
                self.sizes_in(element)?[0]
            } else {
                self.measure(element, Interval::ALL)?
            });
        }
        Ok(sizes)
    }

    /// As [`Builder::sizes_in`], of a tensor of one element.
    pub fn size_in(&mut self, value: Val) -> Result<Size> {
        ensure!(self.len(value) == 1, Shape, "expected one integer, not {}", self.len(value));
        Ok(self.sizes_in(value)?[0])
    }

    /// As [`Builder::sizes_in`], of elements that must make a shape.
    pub fn shape_in(&mut self, value: Val) -> Result<Sizes> {
        let sizes = self.sizes_in(value)?;
        check_shape(DType::U8, &sizes)?;
        Ok(sizes)
    }

    /// The view of a listed tensor, as a list of its own, whose known elements are then constants.
    pub(super) fn view_of_list(&mut self, base: Val, offset: Size, layout: &SymbolicLayout) -> Result<Option<Val>> {
        let Some(Op::Listed(sizes)) = self.producer(base).map(|inst| &inst.op) else { return Ok(None) };
        let is_known = layout.shape.iter().chain(&layout.strides).chain([&offset]).all(|size| size.is_known());
        if !is_known || layout.len().number() > MOST_LISTED {
            return Ok(None);
        }
        let along = |starts: Vec<Size>, (size, stride): (Size, Size)| {
            starts
                .into_iter()
                .flat_map(|start| (0..size.get()).map(move |position| start + stride * position))
                .collect()
        };
        let picked: Sizes = layout.axes().fold(vec![offset], along).iter().map(|at| sizes[at.number()]).collect();
        self.listed(self.dtype(base), &numbers(&layout.shape), &picked).map(Some)
    }

    /// The result of a primitive on listed tensors and constants, if that is a list too.
    pub(super) fn fold_lists(
        &mut self,
        prim: &Prim,
        inputs: &[Val],
        dtype: DType,
        shape: &[Size],
    ) -> Result<Option<Val>> {
        let applies = self.has_symbols
            && inputs.iter().any(|&input| self.is_listed(input))
            && inputs.iter().all(|&input| self.is_static(input) && self.is_small(input))
            && product(shape).known().is_some_and(|len| len <= MOST_LISTED as i64);
        if !applies {
            return Ok(None);
        }
        let shape = numbers(shape);
        let elements = match *prim {
            Prim::Copy | Prim::Concat(_) | Prim::Pad(_) => self.move_elements(prim, inputs, None, &shape)?,
            Prim::Gather(_) | Prim::Scatter(_, None) => self.move_elements(prim, inputs, Some(1), &shape)?,
            Prim::Map(Func::Select) => self.move_elements(prim, inputs, Some(0), &shape)?,
            Prim::Map(func) => {
                let given = self.dtype(inputs[0]);
                let args = inputs.iter().map(|&input| self.elements(input)).collect::<Result<Option<Vec<_>>>>()?;
                let result = |args: &[Sizes], at: usize| {
                    let size = apply(func, given, &Sizes::from_iter(args.iter().map(|arg| arg[at])))?;
                    (func.compares() || fits(dtype, size)).then_some(size)
                };
                args.and_then(|args| (0..args[0].len()).map(|at| result(&args, at)).collect())
            }
            Prim::Reduce(reducer) if shape[..] == [1, 1] => {
                let func = match reducer {
                    Reducer::Sum => Func::Add,
                    Reducer::Prod => Func::Mul,
                    Reducer::Max => Func::Maximum,
                    Reducer::Min => Func::Minimum,
                    Reducer::ArgMax | Reducer::ArgMin => return Ok(None),
                };
                let all = self.elements(inputs[0])?.unwrap_or_default();
                let total = all[1..].iter().try_fold(all[0], |total, &size| apply(func, dtype, &[total, size]));
                total.filter(|&total| fits(dtype, total)).map(|total| [total].to_sizes())
            }
            _ => None,
        };
        elements.map(|elements| self.listed(dtype, &shape, &elements)).transpose()
    }

    /// Runs a primitive that only moves elements on the sizes themselves. One input may be a constant that steers it.
    fn move_elements(
        &mut self,
        prim: &Prim,
        inputs: &[Val],
        steering: Option<usize>,
        shape: &[usize],
    ) -> Result<Option<Sizes>> {
        let mut words = Vals::new();
        for (number, &input) in inputs.iter().enumerate() {
            if steering == Some(number) {
                words.extend(self.is_const(input).then_some(input));
            } else if let Some(elements) = self.elements(input)? {
                let bits: Vec<i64> = elements.iter().map(|size| size.to_bits()).collect();
                words.push(self.constant(Tensor::new(self.dims(input), &bits)?));
            }
        }
        if words.len() < inputs.len() {
            return Ok(None);
        }
        let moved = self.fold(prim.clone(), &words, Ty::tensor(DType::I64, shape), true)?;
        Ok(Some(self.ints(moved)?.into_iter().map(Size::from_bits).collect()))
    }
}
