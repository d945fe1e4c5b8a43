use runtime::{Interval, Operator};

use super::*;

const OPERATORS: [Operator; 5] = [Operator::Add, Operator::Mul, Operator::Div, Operator::Min, Operator::Max];

/// A random formula, with the value that plain arithmetic gives it.
fn random(rng: &mut fastrand::Rng, symbols: &[(Symbol, i64)], depth: usize) -> (Size, i64) {
    if depth == 0 || rng.u8(..5) == 0 {
        let (symbol, value) = symbols[rng.usize(..symbols.len())];
        let number = rng.i64(-6..7);
        return if rng.bool() { (symbol.into(), value) } else { (number.into(), number) };
    }
    let operator = OPERATORS[rng.usize(..OPERATORS.len())];
    let (a, x) = random(rng, symbols, depth - 1);
    let (b, y) = random(rng, symbols, depth - 1);
    (a.apply(operator, b), operator.apply(x, y))
}

fn at(size: Size, symbols: &[(Symbol, i64)]) -> i64 {
    symbols.iter().fold(size, |size, &(symbol, value)| size.with(symbol, value.into())).known().unwrap()
}

#[test]
fn simplifying_keeps_the_value_and_the_range_holds_it() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let _scope = SizeScope::begin();
        let symbols = [0; 3].map(|_| (Symbol::given(rng.usize(..9)), rng.i64(0..9)));
        let (size, value) = random(&mut rng, &symbols, 4);
        assert_eq!(at(size, &symbols), value, "{size:?}");
        assert!(size.range().contains(value), "{size:?}");
    }
}

#[test]
fn an_answer_holds_wherever_its_guards_do() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..2000 {
        let _scope = SizeScope::begin();
        let symbols = [0; 2].map(|_| (Symbol::given(rng.usize(..6)), rng.i64(0..6)));
        let ask = |_| {
            let size = random(&mut rng, &symbols, 2).0;
            let question = [size.equals(1), size.differs_from(2), size.at_least(3)][rng.usize(..3)];
            (question, question.holds())
        };
        let answers = [0; 4].map(ask);
        let guards = with_table(|table| table.guards.clone());
        // Substitution would simplify by the ranges that the guards have narrowed.
        fn value(size: Size, symbols: &[(Symbol, i64)]) -> i64 {
            match size.form() {
                Form::Number(number) => number,
                Form::Symbol(symbol) => symbols.iter().find(|(other, _)| *other == symbol).unwrap().1,
                Form::Binary(operator, a, b) => operator.apply(value(a, symbols), value(b, symbols)),
            }
        }
        let holds = |condition: &Condition| condition.relation.holds(value(condition.size, &symbols));
        if guards.iter().all(holds) {
            assert!(answers.iter().all(|(question, answer)| holds(question) == *answer), "{answers:?}");
        }
    }
}

#[test]
fn equal_sizes_have_one_formula() {
    let _scope = SizeScope::begin();
    let [n, m] = [5, 7].map(|present| Size::from(Symbol::given(present)));
    assert_eq!((n + 1) * (m + 2) - m * n, n * 2 + m + 2);
    assert_eq!(((n + 1) * m * 8).exact_div((n + 1) * 2), Some(m * 4));
    assert_eq!((n * m + 1).exact_div(n), None);
    assert_eq!((n * 4 + 9).floor_div(2), n * 2 + 4);
    assert_eq!(n.lesser(i32::MAX), n);
    assert!(with_table(|table| table.guards.is_empty()));
}

#[test]
fn a_question_about_a_measured_size_is_a_guess() {
    let _scope = SizeScope::begin();
    let n = Size::from(Symbol::measured(Interval::new(0, 100)));
    assert_eq!(n.at_most(100).decide(), Some(true));
    assert_eq!(n.at_most(50).decide(), None);
    assert!(!with_table(|table| table.has_guessed));
    n.get();
    assert!(with_table(|table| table.has_guessed && table.guards.is_empty()));
}

#[test]
fn a_remainder_has_the_range_of_its_divisor() {
    let _scope = SizeScope::begin();
    let n = Size::from(Symbol::given(5));
    assert_eq!(n.modulo(4).range(), Interval::new(0, 3));
    assert_eq!((Size::from(4) - (n + 6).modulo(4)).modulo(4).range(), Interval::new(0, 3));
    assert!((n.ceil_div(2).ceil_div(3) * 6).at_least(n).is_certain());
}
