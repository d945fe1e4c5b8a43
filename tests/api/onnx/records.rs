//! Every row of the ONNX table against recorded results. docs/testing.md has the format of the records.

use super::model::Message;
use super::random;
use crate::op_records::Vocabulary;

const ONNX: Vocabulary = Vocabulary { folder: "onnx", model_file: "model.onnx", encode };

/// The binary form of fields such as `1{1=x 2=y 4=Neg}`.
fn encode(text: &str) -> Vec<u8> {
    message(&mut text.replace('{', "{ ").replace('}', " } ").split_whitespace()).0
}

/// Takes fields up to the end of their message.
fn message<'a>(words: &mut impl Iterator<Item = &'a str>) -> Message {
    let mut fields = Message::default();
    while let Some(word) = words.next().filter(|&word| word != "}") {
        let (number, rest) = word.split_at(word.find(|c: char| !c.is_ascii_digit()).unwrap());
        let number = number.parse().unwrap();
        fields = match rest.split_at(1) {
            (":", integer) => fields.int(number, integer.parse().unwrap()),
            ("~", float) => fields.float(number, float.parse().unwrap()),
            ("=", text) => fields.bytes(number, text),
            ("#", digits) => fields.bytes(number, from_hex(digits)),
            ("{", "") => fields.bytes(number, message(words)),
            _ => panic!("{word:?} is no field"),
        };
    }
    fields
}

fn from_hex(digits: &str) -> Vec<u8> {
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

#[test]
fn optimised_plans_give_the_recorded_results() {
    ONNX.check(true);
}

#[test]
fn plain_plans_give_the_recorded_results() {
    ONNX.check(false);
}

#[test]
fn inference_agrees_with_the_recorded_results() {
    ONNX.check_inference(0.93);
}

#[test]
fn every_row_has_a_record_or_known_statistics() {
    let mut checked = ONNX.recorded_ops();
    checked.extend(random::checked_ops());
    let mut unchecked = Vec::new();
    for row in ops::onnx::rows() {
        let path = format!("{}.{}", row.domain, row.name);
        let name = if row.domain == "ai.onnx" { row.name } else { &path };
        if !row.opsets.clone().any(|opset| checked.contains(&format!("{name}@{opset}"))) {
            unchecked.push(format!("{name}@{:?}", row.opsets));
        }
    }
    unchecked.sort();
    assert!(
        unchecked.is_empty(),
        "nothing checks {unchecked:?}: add each to harness/op_records/onnx_ops and run `python -m harness record onnx`, \
         or to tests/api/onnx/random.rs if it draws random numbers"
    );
}
