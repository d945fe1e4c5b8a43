//! Elementwise work, with broadcasting.

use super::{Builder, Prim, Size, Sizes, SymbolicLayout, Val, Vals, broadcast_sizes};
use base::error::{Result, ensure};
use base::sort::ColdSort;
use base::tensor::{DType, Shape};
use kernels::Func;

macro_rules! shorthands {
    ($($name:ident = $func:ident),*) => {$(
        pub fn $name(&mut self, x: Val, y: Val) -> Result<Val> {
            self.map(Func::$func, &[x, y])
        }
    )*};
}

/// The dtype in which values of `dtype` meet a kernel that does not take them as they are.
pub(super) fn widened(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        DType::I8 | DType::I16 | DType::U8 | DType::U16 => DType::I32,
        DType::U32 => DType::I64,
        other => other,
    }
}

impl Builder {
    shorthands!(add = Add, sub = Sub, mul = Mul, div = Div, max = Maximum, min = Minimum);
    shorthands!(less = Less, less_equal = LessEqual, equal = Equal, and = And);

    pub fn select(&mut self, condition: Val, yes: Val, no: Val) -> Result<Val> {
        self.map(Func::Select, &[condition, yes, no])
    }

    /// `func(x, number)`.
    pub fn with(&mut self, func: Func, x: Val, number: f64) -> Result<Val> {
        let y = self.like(x, number)?;
        self.map(func, &[x, y])
    }

    pub fn cast(&mut self, x: Val, dtype: DType) -> Result<Val> {
        let from = self.dtype(x);
        if from == dtype {
            return Ok(x);
        }
        let is_number = |dtype: DType| dtype.is_numeric() && dtype.codes().is_none();
        ensure!(is_number(from) && is_number(dtype), Unsupported, "a cast from {from} to {dtype} is not supported");
        if from.is_complex() || dtype.is_complex() {
            return self.cast_complex(x, dtype);
        }
        if (from.is_half() || dtype.is_half()) && ![from, dtype].contains(&DType::F32) {
            let single = self.cast(x, DType::F32)?;
            return self.cast(single, dtype);
        }
        self.map_as(Func::Cast, [x].into_iter().collect(), dtype)
    }

    /// Applies `func` to arguments of one dtype, which broadcast against each other.
    pub fn map(&mut self, func: Func, args: &[Val]) -> Result<Val> {
        let first = usize::from(func == Func::Select);
        ensure!(first == 0 || self.dtype(args[0]) == DType::Bool, DType, "a condition is a bool");
        let dtype = self.same_dtype(&args[first..])?;
        if dtype.is_complex() {
            return self.map_complex(func, args);
        }
        if dtype == DType::String {
            return self.map_strings(func, args);
        }
        if !func.compares() && args.iter().any(|&arg| self.is_lazily_rounded(arg)) {
            return self.in_single(args, |b, args| b.map(func, args));
        }
        let wide = if kernels::supports(func, dtype) { dtype } else { widened(dtype) };
        ensure!(dtype.size() > 0 && kernels::supports(func, wide), DType, "{func:?} does not apply to {dtype}");
        let shape = self.common_shape(args)?;
        if let Some(same) = self.shortcut(func, args) {
            return self.broadcast(same, &shape);
        }
        if let Some(result) = self.logic_of_bytes(func, args, &shape)? {
            return Ok(result);
        }
        let mut inputs = Vals::new();
        for (number, &arg) in args.iter().enumerate() {
            let arg = if number < first { arg } else { self.cast(arg, wide)? };
            inputs.push(self.broadcast(arg, &shape)?);
        }
        if func.compares() {
            return self.map_as(func, inputs, DType::Bool);
        }
        let result = self.map_as(func, inputs, wide)?;
        self.cast(result, dtype)
    }

    /// The shape that all these tensors broadcast to.
    pub fn common_shape(&self, values: &[Val]) -> Result<Sizes> {
        values.iter().try_fold(Sizes::new(), |shape, &value| broadcast_sizes(&shape, self.axes(value)))
    }

    /// The argument that is the result, when another is a constant that changes nothing.
    fn shortcut(&self, func: Func, args: &[Val]) -> Option<Val> {
        let bools = self.dtype(args[0]) == DType::Bool;
        let (neutral, commutes) = match func {
            _ if !self.optimise => return None,
            Func::Select => return self.splat(args[0]).map(|truth| args[if truth == 0.0 { 2 } else { 1 }]),
            Func::Add | Func::Or => (0.0, true),
            Func::Sub => (0.0, false),
            Func::Mul => (1.0, true),
            Func::And if bools => (1.0, true),
            Func::Div => (1.0, false),
            _ => return None,
        };
        let is_neutral = |arg| self.splat(arg) == Some(neutral);
        if is_neutral(args[1]) {
            return Some(args[0]);
        }
        (commutes && is_neutral(args[0])).then_some(args[1])
    }

    /// Logic on bools that were all cast from bytes, as fed ones are, done on the bytes so that the casts take no pass.
    fn logic_of_bytes(&mut self, func: Func, args: &[Val], shape: &Sizes) -> Result<Option<Val>> {
        let func = match func {
            _ if !self.optimise || self.dtype(args[0]) != DType::Bool => return Ok(None),
            Func::And => Func::Minimum,
            Func::Or => Func::Maximum,
            Func::Not => Func::Equal,
            _ => return Ok(None),
        };
        let source = |&arg: &Val| match self.prim(arg)? {
            (Prim::Map(Func::Cast), &[bytes]) if self.dtype(bytes) == DType::U8 && !self.is_single(bytes) => {
                Some(bytes)
            }
            _ => None,
        };
        let Some(mut bytes) = args.iter().map(source).collect::<Option<Vals>>() else { return Ok(None) };
        if func == Func::Equal {
            bytes.push(self.scalar(DType::U8, 0.0)?);
        }
        let inputs = bytes.into_iter().map(|bytes| self.broadcast(bytes, shape)).collect::<Result<Vals>>()?;
        self.map_as(func, inputs, DType::Bool).map(Some)
    }

    /// Applies `func` to inputs of one shape: once for elements that all of them repeat, and in their memory order.
    pub fn map_as(&mut self, func: Func, mut inputs: Vals, dtype: DType) -> Result<Val> {
        let shape = self.sizes(inputs[0]);
        if shape.contains(&Size::ZERO) || inputs.iter().all(|&input| self.is_dense(input)) {
            return self.emit_prim(Prim::Map(func), &inputs, dtype, &shape);
        }
        let layouts: Vec<SymbolicLayout> = inputs.iter().map(|&input| self.strided(input)).collect();
        // Work that can fail must not be done for an axis that proves to be empty.
        let may_vanish = |axis: usize| !shape[axis].is_known() && func.can_fail(self.dtype(inputs[0]));
        let varies = |axis: &usize| {
            may_vanish(*axis)
                || shape[*axis] != Size::ONE && layouts.iter().any(|layout| layout.strides[*axis] != Size::ZERO)
        };
        let mut axes: Shape = (0..shape.len()).filter(varies).collect();
        let mut full = layouts.iter().filter(|layout| axes.iter().all(|&axis| layout.strides[axis] != Size::ZERO));
        let order = |layout: &SymbolicLayout| {
            let mut order = axes.clone();
            order.cold_sort_by_key(|&axis| std::cmp::Reverse(layout.strides[axis].estimate().abs()));
            order
        };
        if let Some(first) = full.next().map(order)
            && full.all(|other| order(other) == first)
        {
            axes = first;
        }
        let in_order = axes.is_sorted();
        let kept = |layout: &SymbolicLayout| -> SymbolicLayout {
            let axis = |axis: usize| (if axes.contains(&axis) { shape[axis] } else { Size::ONE }, layout.strides[axis]);
            if in_order { (0..shape.len()).map(axis).collect() } else { axes.iter().copied().map(axis).collect() }
        };
        for (input, layout) in inputs.iter_mut().zip(&layouts) {
            *input = self.view(*input, 0, kept(layout))?;
            *input = self.with_adjacent_elements(*input)?;
        }
        let result = self.emit_prim(Prim::Map(func), &inputs, dtype, &self.sizes(inputs[0]))?;
        let made = self.strided(result);
        let mut spread: SymbolicLayout = shape.iter().map(|&size| (size, Size::ZERO)).collect();
        for (position, &axis) in axes.iter().enumerate() {
            spread.strides[axis] = made.strides[if in_order { axis } else { position }];
        }
        self.view(result, 0, spread)
    }

    /// The same elements, copied if neighbours along the last axis are apart, which vector loads cannot follow.
    pub(super) fn with_adjacent_elements(&mut self, x: Val) -> Result<Val> {
        let layout = self.strided(x);
        if layout
            .axes()
            .rfind(|&(size, _)| size != Size::ONE)
            .is_none_or(|(_, stride)| matches!(stride.known(), Some(0 | 1)))
        {
            return Ok(x);
        }
        let once =
            layout.axes().map(|(size, stride)| (if stride == Size::ZERO { Size::ONE } else { size }, stride)).collect();
        let once = self.view(x, 0, once)?;
        let copy = self.copy(once)?;
        self.broadcast(copy, &layout.shape)
    }
}
