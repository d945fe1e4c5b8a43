//! A loop that becomes machine code computes each elementwise function as the ordinary steps do.

use graphstate::Tensor;

use crate::sketch::{function, run, state};

/// Compares `node`, which reads `a` and `b`, in a loop and outside one, for each pair of the values.
fn check(node: &str, values: &[&str], divisors: &[&str]) {
    let args = "i Arg; n Arg; a Arg; b Arg; last Arg;";
    let library = [
        ("cond", function(&format!("{args} go Less i n"), "go", &[])),
        // The swap keeps the function from being hoisted.
        ("body", function(&format!("{args} one 1; j AddV2 i one; y {node}"), "j n b a y", &[])),
    ];
    let inputs = "n Placeholder; a Placeholder; b Placeholder; zero 0";
    let graph = format!("{inputs}; y {node}; blank ZerosLike y; w While zero n a b blank cond=cond body=body");
    let state = state(&graph, &library);
    for b in divisors {
        let words = format!("n=1 a=[{}] b=[{}] y w:4", values.join(","), vec![*b; values.len()].join(","));
        let numbers = |tensor: &Tensor| tensor.view().to_f64s().unwrap();
        let results: Vec<_> = run(&state, &words).unwrap().iter().map(numbers).collect();
        let same = results[0].iter().zip(&results[1]).all(|(a, b)| a == b || a.is_nan() && b.is_nan());
        assert!(same, "{node} of {values:?} and {b}: {results:?}");
    }
}

const BOTH: &[&str] = &[
    "Neg a",
    "Abs a",
    "Sign a",
    "AddV2 a b",
    "Sub a b",
    "Mul a b",
    "Div a b",
    "FloorDiv a b",
    "Maximum a b",
    "Minimum a b",
    "Equal a b",
    "NotEqual a b",
    "Less a b",
    "LessEqual a b",
    "Cast a DstT=bool",
    "Cast a DstT=float64",
];

#[test]
fn floats_agree() {
    let values = ["0.0", "-0.0", "2.5", "-3.5", "0.3", "1.0e39", "-1.0e39", "NaN"];
    for node in BOTH.iter().chain(&["Floor a", "Ceil a", "Round a", "Sqrt a", "Rsqrt a"]) {
        check(node, &values, &values[..7]);
    }
}

#[test]
fn integers_agree() {
    let values = ["0", "1", "-1", "7", "-3", "40", "2147483647", "-2147483648"];
    let bits = ["Invert a", "BitwiseAnd a b", "BitwiseOr a b", "BitwiseXor a b", "LeftShift a b", "RightShift a b"];
    for node in BOTH.iter().chain(&bits).chain(&["FloorMod a b", "TruncateMod a b"]) {
        check(node, &values, &values[1..]);
    }
}
