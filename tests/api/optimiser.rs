//! The rewrites, the fusion and the compiled loops change no result.

use fastrand::Rng;
use graphstate::graph::Function;
use graphstate::{Plan, SimdLevel, State, Tensor};

use crate::programs::{Kind, Scope, noise};
use crate::sketch;
use crate::support::{assert_close, seeds};

/// A program on matrices whose sides are among `sizes`, and inputs for it.
pub fn random_program(rng: &mut Rng, sizes @ [a, b, c]: [usize; 3]) -> (Function, Vec<Tensor>) {
    let mut inputs = vec![noise(rng, &[a, b], 1.0), noise(rng, &[a, c], 1.0), noise(rng, &[1, 1], 1.0)];
    inputs.push(Tensor::scalar(rng.i32(0..7)).unwrap());
    let mut scope =
        Scope::new(rng, sizes, 0, &[Kind::Matrix(a, b), Kind::Matrix(a, c), Kind::Matrix(1, 1), Kind::Index]);
    scope.grow(14);
    (scope.finish(), inputs)
}

fn compare(sizes: impl Fn(&mut Rng) -> [usize; 3]) {
    for seed in 0..seeds(150) {
        let mut rng = Rng::with_seed(seed);
        let sizes = sizes(&mut rng);
        let (source, inputs) = random_program(&mut rng, sizes);
        let views: Vec<_> = inputs.iter().map(Tensor::view).collect();
        let levels = SimdLevel::available();
        let [plain, optimised] = [false, true].map(|optimise| {
            let mut plan = Plan::new(&State::new(), source.clone());
            plan.set_optimised(optimise);
            plan.set_simd(levels[seed as usize % levels.len()]).unwrap();
            let mut run = || {
                plan.run(&views)
                    .and_then(|outputs| outputs.to_tensors())
                    .unwrap_or_else(|error| panic!("seed {seed}: {error}"))
            };
            let first = run();
            assert_eq!(first, run(), "seed {seed}: a second run differs");
            first
        });
        let agree = std::panic::catch_unwind(|| {
            optimised.iter().zip(&plain).for_each(|(got, want)| assert_close(got, want, 1e-7))
        });
        assert!(agree.is_ok(), "seed {seed}");
    }
}

#[test]
fn on_scalars_and_tiny_vectors() {
    compare(|rng| [1, rng.usize(1..3), rng.usize(1..4)]);
}

#[test]
fn on_rows_as_recurrent_cells_have_them() {
    compare(|rng| [1, rng.usize(2..40), rng.usize(2..40)]);
}

#[test]
fn on_matrices_large_enough_to_swap_and_overwrite() {
    compare(|rng| [rng.usize(8..20), rng.usize(16..36), rng.usize(1..36)]);
}

#[test]
fn on_integer_arithmetic_with_a_constant() {
    let xs = [i32::MIN, i32::MIN + 1, -65, -64, -7, -1, 0, 1, 7, 64, 65, i32::MAX];
    for op in ["FloorDiv", "FloorMod", "Mul", "LeftShift", "RightShift"] {
        for k in [1, 2, 3, 7, 9, 64, (1 << 30) + 1, -2] {
            let arm = sketch::function(&format!("x Arg; k {k}; y {op} x k"), "y", &[]);
            let cond = sketch::function("i Arg; n Arg; x Arg; y Arg; go Less i n", "go", &[]);
            let text = "i Arg; n Arg; x Arg; y Arg; one 1; j AddV2 i one; last Equal j n
                        z If last x then_branch=arm else_branch=same";
            let body =
                sketch::function(text, "j n x z", &[("arm", arm), ("same", sketch::function("x Arg", "x", &[]))]);
            let text = "n Arg; x Arg; zero 0; w While zero n x zero cond=cond body=body";
            let function = sketch::function(text, "w:3", &[("cond", cond), ("body", body)]);
            let [plain, optimised] = [false, true].map(|optimise| {
                let mut plan = Plan::new(&State::new(), Function::clone(&function));
                plan.set_optimised(optimise);
                xs.map(|x| {
                    let [n, x] = [2, x].map(|value| Tensor::scalar(value).unwrap());
                    plan.run(&[n.view(), x.view()]).unwrap().get(0).unwrap().values::<i32>().unwrap()[0]
                })
            });
            assert_eq!(optimised, plain, "{op} by {k}");
        }
    }
}
