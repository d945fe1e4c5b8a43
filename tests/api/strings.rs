//! Strings in plans, variables and files, and what bad text is told. The ops' results are in tests/data/ops.

use graphstate::formats::Export;
use graphstate::graph::Attrs;
use graphstate::tensor::PartialShape;
use graphstate::{DType, ErrorKind, Limit, Plan, Request, State, Str, Tensor, TensorView};

use crate::allocations::counted;
use crate::saving::from_bytes;
use crate::support::{assert_fails, run_op, tensor};

pub fn texts(shape: &[usize], strings: &[&str]) -> Tensor {
    Tensor::collect_strings(shape, strings.iter().map(|string| string.as_bytes())).unwrap()
}

/// A text GraphDef of lines such as `y Add x x`, each with an optional `T=DT_..` or `value=..` of a string constant.
pub fn graph(lines: &str) -> String {
    let node = |line: &str| {
        let mut words = line.split_whitespace();
        let mut text = format!("node {{ name: '{}' op: '{}' ", words.next().unwrap(), words.next().unwrap());
        for word in words {
            text += &match word.split_once('=') {
                None => format!("input: '{word}' "),
                Some(("value", value)) => {
                    format!("attr {{ key: 'value' value {{ tensor {{ dtype: DT_STRING string_val: '{value}' }} }} }} ")
                }
                Some((key, value)) if value.starts_with("DT_") => {
                    format!("attr {{ key: '{key}' value {{ type: {value} }} }} ")
                }
                Some((key, value)) if value.parse::<i64>().is_ok() => {
                    format!("attr {{ key: '{key}' value {{ i: {value} }} }} ")
                }
                Some((key, value)) => format!("attr {{ key: '{key}' value {{ s: '{value}' }} }} "),
            };
        }
        text + "}\n"
    };
    lines.lines().map(node).collect()
}

/// Each run appends `x` to the variable `log`.
const LOG: &str = "x Placeholder dtype=DT_STRING
    log VarHandleOp dtype=DT_STRING
    old ReadVariableOp log dtype=DT_STRING
    new Add old x
    keep AssignVariableOp log new dtype=DT_STRING";

fn append(plan: &mut Plan, word: &str) -> String {
    let word = word.to_owned();
    let elements = [Str::from(&word)];
    plan.run(&[TensorView::from_strings(&[], &elements).unwrap()]).unwrap().get(0).unwrap().strings().unwrap()[0]
        .to_string()
}

fn logging(state: &State) -> Plan {
    Plan::new(state, Request::new().feed("x").fetch("new").target("keep"))
}

#[test]
fn a_variable_of_strings_is_carried_forked_and_reset() {
    let state = from_bytes(graph(LOG));
    state.variables().put("log", texts(&[], &[">"]));
    let mut plan = logging(&state);
    assert_eq!([append(&mut plan, "a"), append(&mut plan, "b")], [">a", ">ab"]);
    assert_eq!(append(&mut logging(&state.fork().unwrap()), "c"), ">abc");
    plan.set_stream_value("log", texts(&[], &["set "]).view()).unwrap();
    assert_eq!(append(&mut plan, "d"), "set d");
    plan.reset_stream().unwrap();
    assert_eq!(append(&mut plan, "e"), ">e");
}

#[test]
fn a_variable_of_strings_lasts_through_every_kind_of_file() {
    let (state, folder) = (from_bytes(graph(LOG)), tempfile::tempdir().unwrap());
    let value = Tensor::from_strings(&[2], vec![b"\0\xff".into(), Vec::new()]).unwrap();
    state.variables().put("log", value.clone());
    state.save_checkpoint(folder.path().join("log")).unwrap();
    let restored = from_bytes(graph(LOG));
    restored.restore_checkpoint(folder.path().join("log")).unwrap();
    let frozen = from_bytes(state.export(Export { text: true, frozen: true, fetches: &["old"] }).unwrap());
    for copy in [restored, frozen, crate::resaving::opened(crate::resaving::saved(&state).path())] {
        assert_eq!(Plan::new(&copy, Request::new().fetch("old")).run(&[]).unwrap().to_tensors().unwrap()[0], value);
    }
}

#[test]
fn a_run_does_not_allocate_for_each_string() {
    let state = from_bytes(graph(
        "x Placeholder dtype=DT_STRING
         space Const value=
         lower StringLower x
         clean StaticRegexReplace lower pattern=[[:punct:]] rewrite=
         words StringSplitV2 clean space
         ids StringToHashBucketFast words:1 num_buckets=9",
    ));
    let mut plan = Plan::new(&state, Request::new().feed("x").fetch("words:1").fetch("ids"));
    let sentences = texts(&[2000], &["One, two; THREE!"; 2000]);
    (0..4).for_each(|_| _ = plan.run(&[sentences.view()]).unwrap());
    let (count, _) = counted(|| assert_eq!(plan.run(&[sentences.view()]).unwrap().get(0).unwrap().shape(), [6000]));
    assert!(count < 20, "{count}");
}

#[test]
fn the_text_of_a_run_counts_against_the_memory_limit() {
    let state = from_bytes(graph("x Placeholder dtype=DT_STRING\n y Add x x\n size StringLength y"));
    state.set_limit(Limit::Memory, 1 << 20).unwrap();
    let mut plan = Plan::new(&state, Request::new().feed("x").fetch("size"));
    assert!(!plan.prepare(&[(DType::String, &[])]).unwrap().is_allocation_free);
    assert_fails(plan.run(&[texts(&[], &[&"a".repeat(1 << 20)]).view()]), ErrorKind::Limit, "memory");
    assert_eq!(plan.run(&[texts(&[], &["abc"]).view()]).unwrap().get(0).unwrap().values::<i32>().unwrap(), [6]);
}

#[test]
fn a_long_loop_holds_little_more_text_than_it_carries() {
    const TRIPS: i32 = 3000;
    let state = State::new();
    state.set_limit(Limit::Memory, 2 << 20).unwrap();
    let built = state.build(|b| {
        let x = b.placeholder("x", DType::String, PartialShape::new(&[]))?;
        let before = b.op("StringUpper", &[x], Attrs::new())?;
        let starts = [b.constant(Tensor::scalar(0)?)?, before];
        let trips = b.constant(Tensor::scalar(TRIPS)?)?;
        let one = b.constant(Tensor::scalar(1)?)?;
        let ends = b.while_loop(
            &starts,
            |b, now| b.op("Less", &[now[0], trips], Attrs::new()),
            |b, now| {
                let number = b.op("AsString", &now[..1], Attrs::new())?;
                Ok(vec![b.op("Add", &[now[0], one], Attrs::new())?, b.op("Add", &[now[1], number], Attrs::new())?])
            },
        )?;
        b.op_named("y", "Add", &[ends[1], before], Attrs::new())
    });
    built.unwrap();
    let mut plan = Plan::new(&state, Request::new().feed("x").fetch("y"));
    let numbers = String::from_iter((0..TRIPS).map(|trip| trip.to_string()));
    assert_eq!([append(&mut plan, "a"), append(&mut plan, "b")], [format!("A{numbers}A"), format!("B{numbers}B")]);
}

#[test]
fn bad_text_is_refused_with_its_row() {
    let second = |bad: &[u8], good: &str| Tensor::from_strings(&[2], vec![good.into(), bad.into()]).unwrap();
    let fails = |op, attrs, input, words| assert_fails(run_op(op, attrs, &[input]), ErrorKind::Failed, words);
    fails("StringToNumber", Attrs::new(), second(b"1,5", "2"), "row 1: \"1,5\" is no float32");
    fails("DecodeBase64", Attrs::new(), second(b"a+b/", ""), "row 1: it is not web-safe Base64");
    let strict = Attrs::new().with("input_encoding", "UTF-8").with("errors", "strict");
    fails("UnicodeDecode", strict, second(b"a\xff", "é"), "row 1: \"a\\xff\" has no valid character at byte 1");

    let parse = |examples: Tensor| {
        let attrs = Attrs::new().with("context_dense_keys", vec!["n"]).with("Tcontext_dense", vec![DType::I64]);
        let attrs = attrs.with("context_dense_shapes", vec![PartialShape::new(&[])]);
        run_op("ParseSequenceExample", attrs, &[examples, texts(&[0], &[]), tensor::<i64>(&[0], &[])])
    };
    let seven = "\n\x0b\n\t\n\x01n\x12\x04\x1a\x02\x08\x07";
    assert_eq!(parse(texts(&[1], &[seven])).unwrap(), [tensor(&[1], &[7i64])]);
    assert_fails(parse(second(b"{\"n\": 7}", seven)), ErrorKind::Failed, "row 1: it is no serialised tf.Example");
    assert_fails(parse(second(b"", seven)), ErrorKind::Failed, "row 1: feature \"n\": it is missing");
    let float = seven.replace('\x1a', "\x12");
    assert_fails(
        parse(second(float.as_bytes(), seven)),
        ErrorKind::Failed,
        "feature \"n\": it holds float32, not int64",
    );
}

#[test]
fn a_bad_pattern_is_refused_with_its_fault() {
    let replace = |pattern: &str, rewrite: &str| {
        run_op(
            "StaticRegexReplace",
            Attrs::new().with("pattern", pattern).with("rewrite", rewrite),
            &[texts(&[], &["a"])],
        )
    };
    assert_fails(replace("a(", ""), ErrorKind::InvalidArgument, "\"a(\" is not valid: unclosed group");
    assert_fails(replace("a", "\\1"), ErrorKind::InvalidArgument, "no group");
    assert_fails(replace("(\\pL{1000}){1000}", ""), ErrorKind::Limit, "past the limit");
}

#[test]
fn strings_are_no_numbers() {
    let word = texts(&[1], &["a"]);
    assert_fails(
        run_op("Bitcast", Attrs::new().with("type", DType::U8), std::slice::from_ref(&word)),
        ErrorKind::Unsupported,
        "string",
    );
    assert_fails(run_op("Mul", Attrs::new(), &[word.clone(), word.clone()]), ErrorKind::DType, "string");
    assert_fails(TensorView::from_bytes(DType::String, &[1], word.bytes()), ErrorKind::Unsupported, "string");
}

#[test]
fn an_image_decoder_names_the_tensor_to_feed() {
    let state = from_bytes(graph("file Placeholder dtype=DT_STRING\n photo DecodeJpeg file\n y Identity photo"));
    let mut plan = Plan::new(&state, Request::new().feed("file").fetch("y"));
    assert_fails(plan.run(&[texts(&[], &[""]).view()]), ErrorKind::Unsupported, "feed their pixels as \"photo:0\"");
}
