use fastrand::Rng;

use super::*;
use crate::sample::{Sample, run, same, targets};
use DType::*;
use Func::*;
use base::error::ErrorKind;
use base::tensor::Layout;

fn apply(target: Target, func: Func, from: DType, to: DType, args: &[&[f64]]) -> Result<Vec<f64>> {
    let inputs: Vec<Sample> = args.iter().map(|values| Sample::of(from, values)).collect();
    let operands: Vec<Operand> = inputs.iter().map(|input| input.operand.clone()).collect();
    let term = Term { func, args: (0..args.len()).map(Arg::Input).collect(), dtype: to };
    let output = Sample::dense(to, &[args[0].len()], || 0.0);
    let expr = Expr { terms: vec![term].into(), outputs: vec![0].into() };
    run(&*map(target, &expr, &operands, std::slice::from_ref(&output.operand))?)?;
    Ok(output.values())
}

fn rounded(dtype: DType, x: f64) -> f64 {
    if dtype == F32 { f64::from(x as f32) } else { x }
}

/// The functions whose results are exact once rounded.
fn exact(term: &Term, x: &[f64]) -> f64 {
    let (a, b) = (x[0], x[x.len() - 1]);
    match term.func {
        Neg => -a,
        Abs => a.abs(),
        Sqrt => a.sqrt(),
        Rsqrt => 1.0 / rounded(term.dtype, a.sqrt()),
        Floor => a.floor(),
        Round => a.round_ties_even(),
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        FloorDiv => rounded(term.dtype, a / b).floor(),
        TruncateMod => a % b,
        Maximum | Minimum if a.is_nan() || b.is_nan() => f64::NAN,
        Maximum | Or => [a, b][usize::from(b > a)],
        Minimum | And => [a, b][usize::from(b < a)],
        Equal => (a == b).into(),
        NotEqual | Xor => (a != b).into(),
        Less => (a < b).into(),
        LessEqual => (a <= b).into(),
        Not => 1.0 - a,
        Cast if term.dtype == Bool => (a != 0.0).into(),
        Cast => a,
        Select => x[if a == 1.0 { 1 } else { 2 }],
        func => unreachable!("{func:?}"),
    }
}

/// Terms on three float inputs and a bool one.
fn random_expr(rng: &mut Rng, float: DType) -> Expr {
    let mut values: Vec<(Arg, DType)> = (0..4).map(Arg::Input).zip([float, float, float, Bool]).collect();
    let kinds: [(&[Func], &[DType], DType); 9] = [
        (&[Neg, Abs, Sqrt, Rsqrt, Floor, Round], &[float], float),
        (&[Add, Sub, Mul], &[float, float], float),
        (&[Add, Sub, Mul, Div, FloorDiv, TruncateMod, Maximum, Minimum], &[float, float], float),
        (&[Equal, NotEqual, Less, LessEqual], &[float, float], Bool),
        (&[And, Or, Xor, Equal], &[Bool, Bool], Bool),
        (&[Not], &[Bool], Bool),
        (&[Cast], &[Bool], float),
        (&[Cast], &[float], Bool),
        (&[Select], &[Bool, float, float], float),
    ];
    let mut expr = Expr::default();
    for index in 0..rng.choice([1, 2, 3, 6, 12, MOST_TERMS]).unwrap() {
        let (funcs, dtypes, dtype) = rng.choice(kinds).unwrap();
        let mut pick = |dtype: &DType| {
            let fitting: Vec<Arg> = values.iter().filter(|value| value.1 == *dtype).map(|value| value.0).collect();
            fitting[if rng.bool() { fitting.len() - 1 } else { rng.usize(..fitting.len()) }]
        };
        let args = dtypes.iter().map(&mut pick).collect();
        expr.terms.push(Term { func: *rng.choice(funcs).unwrap(), args, dtype });
        values.push((Arg::Term(index), dtype));
    }
    expr.outputs = (0..rng.usize(..3)).map(|_| rng.usize(..expr.terms.len())).chain([expr.terms.len() - 1]).collect();
    expr
}

fn evaluate(expr: &Expr, inputs: &[Sample]) -> Vec<Vec<f64>> {
    let inputs: Vec<Vec<f64>> = inputs.iter().map(Sample::values).collect();
    let mut terms: Vec<Vec<f64>> = Vec::new();
    for term in &expr.terms {
        let source = |arg: &Arg| match *arg {
            Arg::Input(index) => &inputs[index],
            Arg::Term(index) => &terms[index],
        };
        let element = |i: usize| {
            let args: smallvec::SmallVec<[f64; 3]> = term.args.iter().map(|arg| source(arg)[i]).collect();
            rounded(term.dtype, exact(term, &args))
        };
        terms.push((0..inputs[0].len()).map(element).collect());
    }
    expr.outputs.iter().map(|&term| terms[term].clone()).collect()
}

#[test]
fn random_chains_agree_with_scalar_arithmetic() {
    let mut rng = Rng::with_seed(1);
    for case in 0..900 {
        let float = [F32, F32, F64][case % 3];
        let shape = match rng.u8(..30) {
            0 => vec![2, rng.usize(8100..8400)],
            1 => vec![rng.usize(500..900), rng.usize(2..18)],
            2..5 => vec![],
            5..15 => vec![rng.usize(1..300)],
            15..25 => vec![rng.usize(1..15), rng.usize(1..70)],
            _ => vec![rng.usize(1..5), rng.usize(1..12), rng.usize(1..20)],
        };
        let expr = random_expr(&mut rng, float);
        let seed = rng.u64(..);
        for target in targets() {
            let mut rng = Rng::with_seed(seed);
            let mut source = Rng::with_seed(!seed);
            // No input is zero, since the sign of the greater of two zeros is not specified.
            let mut next =
                |dtype| if dtype == Bool { source.bool().into() } else { f64::from(source.i8(-9..9) | 1) / 2.0 };
            let inputs =
                [float, float, float, Bool].map(|dtype| Sample::strided(&mut rng, dtype, &shape, || next(dtype)));
            let expected = evaluate(&expr, &inputs);
            let dense = |&term: &usize| Sample::new(expr.terms[term].dtype, Layout::dense(&shape), rng.bool(), || 0.0);
            let outputs: Vec<Sample> = expr.outputs.iter().map(dense).collect();
            let mut outputs: Vec<&Sample> = outputs.iter().collect();
            if outputs[0].operand.dtype == float && inputs[0].operand.layout.is_dense() && overwrites(&expr, 0, 0) {
                outputs[0] = &inputs[0];
            }
            let written: Vec<Operand> = outputs.iter().map(|output| output.operand.clone()).collect();
            run(&*map(target, &expr, &inputs.each_ref().map(|input| input.operand.clone()), &written).unwrap())
                .unwrap();
            for (output, expected) in outputs.iter().zip(&expected) {
                let wrong = output.values().into_iter().zip(expected).find(|&(a, &b)| !same(a, b));
                assert_eq!(wrong, None, "case {case}: {target:?} {shape:?} {expr:?}");
            }
        }
    }
}

#[test]
fn functions_are_within_a_few_units_in_the_last_place() {
    let sigmoid = |x: f64| if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) };
    // Not the system's functions, which are less exact than ours with MinGW.
    let functions = [
        (Exp, libm::exp as fn(f64) -> f64, 2.0),
        (Expm1, libm::expm1, 3.0),
        (Log, libm::log, 2.0),
        (Log1p, libm::log1p, 2.0),
        (Tanh, libm::tanh, 4.0),
        (Sigmoid, sigmoid, 3.0),
        (Erf, libm::erf, 4.0),
        (Sin, libm::sin, 3.0),
        (Cos, libm::cos, 3.0),
        (Sign, |x| if x == 0.0 { 0.0 } else { x.signum() }, 0.0),
        (Ceil, f64::ceil, 0.0),
        (Tan, libm::tan, 1.0),
        (Atan, libm::atan, 4.0),
        (Asin, libm::asin, 4.0),
        (Acos, libm::acos, 4.0),
        (Atanh, libm::atanh, 4.0),
        (Erfc, libm::erfc, 16.0),
        (Sinh, libm::sinh, 1.0),
        (Cosh, libm::cosh, 1.0),
        (Asinh, libm::asinh, 1.0),
        (Acosh, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, 1.0),
        (Lgamma, libm::lgamma, 1.0),
    ];
    let mut rng = Rng::with_seed(1);
    for (dtype, epsilon, tiny) in
        [(F32, f32::EPSILON.into(), f32::MIN_POSITIVE.into()), (F64, f64::EPSILON, f64::MIN_POSITIVE)]
    {
        let mut xs = vec![0.0, 1.0, f64::INFINITY, f64::NAN, tiny, tiny / 64.0, 88.7, 89.0, 103.0, 709.7, 710.0, 744.0];
        xs.extend((1..2000).map(|quarters| f64::from(quarters) * std::f64::consts::FRAC_PI_2));
        xs.extend([1.0, 2.0].iter().flat_map(|x| (-40..40).map(move |n| x + f64::from(n * i32::abs(n)) * epsilon)));
        for scale in [1.0, 10.0, 110.0, 800.0, 2e6] {
            xs.extend((0..3000).map(|_| rng.f64() * scale));
        }
        xs.extend((0..3000).map(|_| tiny.powf(2.1 * rng.f64() - 1.05)));
        let xs: Vec<f64> = xs.iter().flat_map(|&x| [rounded(dtype, x), rounded(dtype, -x)]).collect();
        for (target, (func, reference, units)) in targets().flat_map(|target| functions.map(|row| (target, row))) {
            // Sigmoid gives zero for most results that are subnormal.
            let floor = if func == Sigmoid { tiny } else { tiny * epsilon };
            for (&x, found) in xs.iter().zip(apply(target, func, dtype, dtype, &[&xs]).unwrap()) {
                let expected = rounded(dtype, reference(x));
                let is_near =
                    expected.is_finite() && (found - expected).abs() <= units * epsilon * expected.abs() + floor;
                assert!(
                    same(found, expected) || is_near,
                    "{func:?}({x:e}) = {found:e}, not {expected:e}: {dtype} {target:?}"
                );
            }
        }
    }
}

#[test]
fn saturating_functions_reach_their_limits_and_never_pass_them() {
    let xs: Vec<f64> = (0..20000).map(|i| 3.0 + f64::from(i) / 1000.0).chain([89.0, 1e30, f64::INFINITY]).collect();
    for (target, dtype) in targets().flat_map(|target| [(target, F32), (target, F64)]) {
        for func in [Tanh, Sigmoid, Erf] {
            let ys = apply(target, func, dtype, dtype, &[&xs]).unwrap();
            assert!(ys.iter().all(|&y| y <= 1.0) && ys.ends_with(&[1.0; 3]), "{func:?} {dtype} {target:?}");
        }
    }
}

#[test]
fn edge_cases_are_tensorflows_in_lanes_tails_and_scalars() {
    const MIN: f64 = i32::MIN as f64;
    let cases: &[(Func, DType, DType, &[f64], f64)] = &[
        (FloorDiv, I32, I32, &[-7.0, 2.0], -4.0),
        (FloorMod, I64, I64, &[7.0, -3.0], -2.0),
        (FloorMod, F32, F32, &[7.0, -3.0], -2.0),
        (TruncateMod, I32, I32, &[MIN, -1.0], 0.0),
        (Div, I32, I32, &[9.0, -2.0], -4.0),
        (Div, I32, I32, &[MIN, -1.0], MIN),
        (Sub, I32, I32, &[MIN, 1.0], -MIN - 1.0),
        (Abs, I32, I32, &[MIN], MIN),
        (Sign, I64, I64, &[-5.0], -1.0),
        (Pow, I32, I32, &[-3.0, 5.0], -243.0),
        (Pow, U64, U64, &[0.0, 0.0], 1.0),
        (Pow, F32, F32, &[-1.5, 3.0], -3.375),
        (Pow, F64, F64, &[-1.5, 0.5], f64::NAN),
        (LeftShift, I32, I32, &[1.0, 40.0], MIN),
        (RightShift, I32, I32, &[-8.0, -1.0], -8.0),
        (Minimum, F32, F32, &[f64::NAN, 1.0], f64::NAN),
        (Maximum, F64, F64, &[1.0, f64::NAN], f64::NAN),
        (Round, F32, F32, &[2.5], 2.0),
        (Less, I64, Bool, &[-1.0, 0.0], 1.0),
        (Cast, F32, I32, &[-2.9], -2.0),
        (Cast, F32, I32, &[f64::NAN], MIN),
        (Cast, F32, Bool, &[f64::NAN], 1.0),
        (Cast, I32, U8, &[-1.0], 255.0),
        (Cast, I8, I64, &[-1.0], -1.0),
        (Cast, F32, F16, &[2049.0], 2048.0),
        (Cast, F16, F32, &[0.375], 0.375),
        (Cast, F32, BF16, &[257.0], 256.0),
        (Cast, F32, BF16, &[259.0], 260.0),
        (Cast, BF16, F32, &[-0.375], -0.375),
        (Cast, Bool, F64, &[1.0], 1.0),
    ];
    for &(func, from, to, args, expected) in cases {
        for (target, len) in targets().flat_map(|target| [(target, 1), (target, 83)]) {
            let args: Vec<Vec<f64>> = args.iter().map(|&x| vec![x; len]).collect();
            let found = apply(target, func, from, to, &args.iter().map(Vec::as_slice).collect::<Vec<_>>()).unwrap();
            assert!(found.iter().all(|&x| same(x, expected)), "{func:?} {from} {target:?}: {found:?}");
        }
    }
}

#[test]
fn integer_loops_follow_any_strides_and_work_in_place() {
    let mut rng = Rng::with_seed(1);
    for case in 0..400 {
        let dtype = [I8, I16, I32, I64][case % 4];
        let mut source = rng.fork();
        let shape = match rng.u8(..3) {
            0 => vec![rng.usize(1..4), rng.usize(400..1200)],
            1 => vec![rng.usize(1..700), rng.usize(1..20)],
            _ => vec![rng.usize(1..12), rng.usize(1..12), rng.usize(1..40)],
        };
        let sub = Term { func: Sub, args: [0, 1].map(Arg::Input).into_iter().collect(), dtype };
        let expr = Expr { terms: vec![sub].into(), outputs: vec![0].into() };
        for target in targets() {
            let inputs = [(); 2].map(|()| Sample::strided(&mut rng, dtype, &shape, || source.i8(-60..60).into()));
            let expected = evaluate(&expr, &inputs);
            let fresh = Sample::dense(dtype, &shape, || 0.0);
            let output = inputs.iter().find(|input| input.operand.layout.is_dense() && rng.bool()).unwrap_or(&fresh);
            let operands = inputs.each_ref().map(|input| input.operand.clone());
            run(&*map(target, &expr, &operands, std::slice::from_ref(&output.operand)).unwrap()).unwrap();
            assert!(output.values() == expected[0], "{operands:?} {target:?}");
        }
    }
}

#[test]
fn what_has_no_result_is_refused() {
    let kind = |func, dtype, b: &[f64]| apply(Target::default(), func, dtype, dtype, &[b, b]).unwrap_err().kind();
    assert_eq!(kind(FloorMod, I32, &[1.0, 0.0]), ErrorKind::Failed);
    assert_eq!(kind(Div, I64, &[0.0]), ErrorKind::Failed);
    assert_eq!(kind(Pow, I32, &[-1.0]), ErrorKind::Failed);
    assert_eq!(kind(Atan2, I32, &[1.0]), ErrorKind::Unsupported);
    assert!(!supports(And, F32) && !supports(Add, Bool) && supports(Add, U8) && !supports(Div, U8));
}

#[test]
fn a_short_row_is_broadcast_over_many() {
    let add = Term { func: Add, args: [0, 1].map(Arg::Input).into_iter().collect(), dtype: F32 };
    let expr = Expr { terms: vec![add].into(), outputs: vec![0].into() };
    let mut rng = Rng::with_seed(1);
    for (target, shape) in targets().flat_map(|target| [[512, 3], [40001, 3], [2100, 17]].map(|s| (target, s))) {
        let row = [(shape[0], 0), (shape[1], 1)].into_iter().collect();
        let inputs = [Layout::dense(&shape), row].map(|layout| Sample::new(F32, layout, false, || rng.f64()));
        let expected = evaluate(&expr, &inputs);
        let operands = inputs.each_ref().map(|input| input.operand.clone());
        run(&*map(target, &expr, &operands, &operands[..1]).unwrap()).unwrap();
        assert!(inputs[0].values() == expected[0], "{shape:?} {target:?}");
    }
}

#[test]
fn powers_of_float32_agree_with_the_standard_library() {
    let mut rng = Rng::with_seed(1);
    let edges = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, 1e-40, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let pairs = edges.iter().flat_map(|&x| edges.map(|y| (x, y)));
    let pairs = pairs.chain((0..2000).map(|_| (rng.f64() * 20.0, rng.f64() * 80.0 - 40.0)));
    let (xs, ys): (Vec<f64>, Vec<f64>) = pairs.map(|(x, y)| (rounded(F32, x), rounded(F32, y))).unzip();
    for target in targets() {
        for (i, found) in apply(target, Pow, F32, F32, &[&xs, &ys]).unwrap().into_iter().enumerate() {
            let expected = rounded(F32, xs[i].powf(ys[i]));
            assert!(same(found, expected) || (found / expected - 1.0).abs() < 2e-7, "{} ^ {}", xs[i], ys[i]);
        }
    }
}
